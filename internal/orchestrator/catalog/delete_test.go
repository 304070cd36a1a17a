package catalog_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/spec"
)

func (c *cluster) delete(name string) (notes string, err error) {
	<-c.Settled()
	deletion, err := c.FindFile(name)
	if err != nil {
		return "", err
	}
	reply, err := c.DeleteFile(c.t.Context(), deletion, func() {})
	return strings.Join(reply.Notes, "\n"), err
}

func TestADeletedFileGoesWithItsLinksUnlessAGuestHasOne(t *testing.T) {
	c := newCluster(t)
	c.write("pve1/local/template/iso/app (1).img", disk("v1"))
	c.deliver("pve1", image.UseDisk, disk("v1"), disk("v1"))
	c.deliver("pve2", image.UseDisk, disk("v1"), disk("v1"))
	_, err := c.delete("app (1).img")
	if c.check(err); len(c.Files()) > 0 {
		t.Fatalf("left %+v", c.Files())
	}

	folder := filepath.Join(c.dir, "pve1/local/template/iso")
	c.write("pve1/local/template/iso/setup-1.iso", imagetest.ISO([]byte("iso")))
	c.check(os.Symlink("setup-1.iso", filepath.Join(folder, "latest.iso")))
	c.await("both names", func() bool { return len(c.Files()) == 2 })
	for _, config := range []string{"ide2: local:iso/latest.iso,media=cdrom", "ide2: " + folder + "/setup-1.iso,media=cdrom", "[before]\nsata0: file=local:iso/setup-1.iso"} {
		c.write("pve1/pve/nodes/pve2/qemu-server/101.conf", []byte(config+"\n"))
		if _, err := c.delete("setup-1.iso"); err == nil || !strings.Contains(err.Error(), "101.conf") {
			t.Errorf("with %q: got %v", config, err)
		}
	}
	c.write("pve1/pve/nodes/pve2/qemu-server/101.conf", []byte("#local:iso/setup-1.iso\nide2: local:iso/setup-1.iso.iso,media=cdrom\n"))
	_, err = c.delete("setup-1.iso")
	c.check(err)
}

func TestAnAgentDeletesNothingThatItHasNotListed(t *testing.T) {
	c := newCluster(t)
	<-c.Settled()
	for volume, path := range map[string]string{
		"local:100/vm-100-disk-0.qcow2":                "images/100/vm-100-disk-0.qcow2",
		"local:import/../images/100/vm-100-disk-1.raw": "images/100/vm-100-disk-1.raw",
		"local:snippets/user.yaml":                     "snippets/user.yaml",
		"local:import/notes.txt":                       "import/notes.txt",
	} {
		c.write("pve1/local/"+path, disk("data"))
		_, refusal := bus.AgentDeleteFiles.Ask(t.Context(), c.connect(), "pve1", bus.DeleteFilesRequest{Files: []bus.StampedVolume{{Volume: volume}}})
		_, refused := errors.AsType[*bus.AgentError](refusal)
		if _, err := os.Stat(filepath.Join(c.dir, "pve1/local", path)); err != nil || !refused {
			t.Errorf("%s: got %v, and %v", volume, refusal, err)
		}
	}
}

func TestADeletedDownloadGivesWayToWhatItsSourceOffersNow(t *testing.T) {
	c := newCluster(t)
	c.write("web/app.img", disk("withdrawn"))
	publisher := httptest.NewServer(http.FileServer(http.Dir(filepath.Join(c.dir, "web"))))
	defer publisher.Close()
	c.follow("app.img", func(doc *spec.Image) { doc.Source = &spec.ImageSource{URL: publisher.URL + "/app.img"} })
	c.awaitChosen(disk("withdrawn"))
	c.write("web/app.img", disk("mended"))
	for range 2 { // The second time the same bytes come again.
		notes, err := c.delete("app.img")
		c.check(err)
		wantWords(t, notes, "image app downloads whatever its source offers now", "removed nfs:import/app.img")
		c.deliver("pve1", image.UseDisk, disk("mended"), disk("mended"))
		c.awaitChosen(disk("mended"))
	}
}
