package catalog_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	agentfolder "pve-operator/internal/agent/folder"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/image/signature/gpgtest"
	"pve-operator/internal/spec"
)

func signedBy(keys ...*gpgtest.Key) func(*spec.Image) {
	return func(doc *spec.Image) {
		doc.Verify, doc.Key = spec.VerifySigned, ""
		for _, key := range keys {
			doc.Key += string(key.Public())
		}
	}
}

func listOf(name, content string) []byte {
	return fmt.Appendf(nil, "%s *%s\n", imagetest.Digest(disk(content)).Hex(), name)
}

func (c *cluster) awaitWait(name string, reason status.Reason, words string) {
	c.t.Helper()
	c.await(words, func() bool {
		wait := c.Choose(name).Wait
		return wait != nil && wait.Reason == reason && strings.Contains(wait.Message, words) && wait.Next != ""
	})
}

func (c *cluster) awaitSigned(content string, key *gpgtest.Key) {
	c.t.Helper()
	c.await(content+", signed", func() bool {
		choice := c.Choose("app")
		return choice.Digest == imagetest.Digest(disk(content)) && choice.Wait == nil &&
			choice.Trust == api.Trust{Basis: api.TrustSignature, Fingerprint: key.Fingerprint, UserID: key.UserID}
	})
}

func TestAFileWaitsForItsListAndThenForAGoodSignature(t *testing.T) {
	c, key, other := newCluster(t), gpgtest.New(t, "publisher"), gpgtest.New(t, "other")
	docs := []spec.Image{{Name: "app", Match: "app-*"}, {Name: "other", Match: "app-*"}, {Name: "plain", Match: "app-*"}}
	signedBy(key)(&docs[0])
	signedBy(other)(&docs[1])
	c.apply(docs...)
	c.write("pve1/local/import/app-1.qcow2", disk("v1"))
	c.await("no trust", func() bool { return c.Choose("plain").Trust.Basis == api.TrustNone })
	list := listOf("app-1.qcow2", "v1")
	c.write("pve1/local/import/SHA256SUMS", list)
	c.await("the checksum", func() bool { return c.Choose("plain").Trust.Basis == api.TrustChecksum })
	c.awaitWait("app", status.ImageUnverified, "in no list of checksums that the Image's key has signed")

	c.write("pve1/local/import/SHA256SUMS.gpg", key.Sign([]byte("an earlier list")))
	c.awaitWait("app", status.ImageRejected, "bad signature")
	c.write("pve1/local/import/SHA256SUMS.gpg", key.Sign(list))
	c.awaitSigned("v1", key)
	c.awaitWait("other", status.ImageRejected, "another key, "+key.Fingerprint)

	// A line that is added to a signed list does not displace the good file.
	c.write("pve1/local/import/CHECKSUM", slices.Concat(key.ClearSign(list), listOf("app-2.qcow2", "v2")))
	c.write("pve1/local/import/app-2.qcow2", disk("v2"))
	c.await("the rejection", func() bool {
		best := c.Choose("app").Candidates[0]
		return best.Rejected && strings.Contains(best.Note, "not in the part that is signed")
	})
	c.awaitSigned("v1", key)
	c.write("pve1/local/import/CHECKSUM", key.ClearSign(listOf("app-2.qcow2", "v2")))
	c.awaitSigned("v2", key)
}

func TestTrustOutlastsTheListButNotTheKey(t *testing.T) {
	c, key, next := newCluster(t), gpgtest.New(t, "publisher"), gpgtest.New(t, "next")
	c.write("pve1/local/import/CHECKSUM", key.ClearSign(listOf("app.qcow2", "v1")))
	c.write("pve1/local/import/app.qcow2", disk("v1"))
	c.follow("app.qcow2", signedBy(key))
	c.awaitSigned("v1", key)
	c.deliver("pve2", image.UseDisk, disk("v1"), disk("v1"))

	c.write("pve1/local/import/CHECKSUM", key.ClearSign(listOf("app.qcow2", "v2")))
	c.await("the next list", func() bool { return c.Files()[0].Checksum == string(image.Mismatch) })
	c.awaitSigned("v1", key)
	c.check(os.Remove(filepath.Join(c.dir, "pve1/local/import/app.qcow2")))
	c.restart()
	c.await("the copy alone", func() bool { return slices.Equal(c.Choose("app").Nodes, []string{"pve2"}) })
	c.awaitSigned("v1", key)

	c.follow("app.qcow2", signedBy(next))
	c.awaitWait("app", status.ImageUnverified, "in no list")
	c.follow("app.qcow2", signedBy(next, key))
	c.awaitSigned("v1", key)
	key.Revoke()
	c.follow("app.qcow2", signedBy(next, key))
	c.awaitWait("app", status.ImageUnverified, "in no list")
}

func TestANameDoesNotPassOtherBytesOffAsASignedImage(t *testing.T) {
	c, key := newCluster(t), gpgtest.New(t, "publisher")
	packed := imagetest.Gzip(disk("v1"))
	c.write("pve1/local/import/app.qcow2.gz", packed)
	c.deliver("pve1", image.UseDisk, packed, disk("v1")) // before anyone asks for a signature
	forged := agentfolder.DerivedName("a", imagetest.Digest(packed), imagetest.Digest(disk("forged")), ".qcow2")
	c.write("pve1/local/import/"+forged, disk("forged"))
	c.write("nfs/import/"+forged, disk("forged"))
	c.write("pve1/local/import/CHECKSUM", key.ClearSign(fmt.Appendf(nil, "%s *app.qcow2.gz\n", imagetest.Digest(packed).Hex())))
	c.await("the files", func() bool { return len(c.Files()) == 4 })
	c.follow("app.qcow2.gz", signedBy(key))
	c.awaitChosen(packed)
	c.deliver("pve1", image.UseDisk, packed, disk("v1"))

	c.check(os.Remove(filepath.Join(c.dir, "pve1/local/import/app.qcow2.gz")))
	c.await("the removal", func() bool { return len(c.Files()) == 3 })
	c.restart()
	c.deliver("pve2", image.UseDisk, packed, disk("v1"))
}

func TestADownloadNeedsItsListSigned(t *testing.T) {
	c, key, next := newCluster(t), gpgtest.New(t, "publisher"), gpgtest.New(t, "next")
	c.write("web/app.img", disk("v1"))
	c.write("web/SHA256SUMS", listOf("app.img", "v1"))
	publisher := httptest.NewServer(http.FileServer(http.Dir(filepath.Join(c.dir, "web"))))
	defer publisher.Close()
	follow := func(key *gpgtest.Key, signatureURL string) {
		c.follow("app.img", signedBy(key), func(doc *spec.Image) {
			doc.Source = &spec.ImageSource{URL: publisher.URL + "/app.img", ChecksumURL: publisher.URL + "/SHA256SUMS", SignatureURL: signatureURL, Every: time.Hour}
		})
	}
	follow(key, "")
	c.awaitWait("app", status.SourceFailing, "has no signature")
	follow(key, publisher.URL+"/SHA256SUMS.gpg")
	c.awaitWait("app", status.SourceFailing, "404")
	if files := c.Files(); len(files) > 0 {
		t.Errorf("downloaded %+v", files)
	}
	c.write("web/SHA256SUMS.gpg", key.Sign(listOf("app.img", "v1"), "--armor"))
	c.awaitSigned("v1", key)

	follow(next, publisher.URL+"/SHA256SUMS.gpg")
	c.awaitWait("app", status.SourceFailing, "another key, "+key.Fingerprint)
	if choice := c.Choose("app"); choice.Digest != "" {
		t.Errorf("%s is still chosen", choice.File)
	}
	c.write("web/SHA256SUMS", slices.Concat(listOf("app.img", "forged"), next.ClearSign(listOf("app.img", "v1"))))
	follow(next, "")
	c.awaitSigned("v1", next)
}
