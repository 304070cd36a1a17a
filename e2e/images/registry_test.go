package images_test

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"pve-operator/api/status"
	"pve-operator/internal/agent/oci/ocitest"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/testkit/shared"
)

const registryUser, registryPassword = "ci", "correct-horse"

const registryConfig = `
version: 0.1
storage: {filesystem: {rootdirectory: DIR/data}}
auth: {htpasswd: {realm: test, path: DIR/htpasswd}}
http: {addr: "127.0.0.1:0", tls: {certificate: DIR/ca.pem, key: DIR/key.pem}}
`

// registry is Debian's docker-registry on loopback, with a login and a CA of its own.
type registry struct {
	*testing.T
	host, caFile string
	client       *http.Client
}

func startRegistry(t *testing.T) registry {
	program, err := exec.LookPath(filepath.Join(shared.ModuleRoot(t), ".tools/docker-registry/usr/bin/docker-registry"))
	if err != nil {
		program = shared.Program(t, "docker-registry")
	}
	// The registry borrows this server's certificate, which is for 127.0.0.1.
	lender := httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(lender.Close)
	dir := t.TempDir()
	r := registry{T: t, caFile: filepath.Join(dir, "ca.pem"), client: lender.Client()}
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	r.check(err)
	hash, err := bcrypt.GenerateFromPassword([]byte(registryPassword), bcrypt.MinCost)
	r.check(err)
	for name, data := range map[string][]byte{
		"ca.pem":     pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
		"key.pem":    pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		"htpasswd":   fmt.Appendf(nil, "%s:%s\n", registryUser, hash),
		"config.yml": []byte(strings.ReplaceAll(registryConfig, "DIR", dir)),
	} {
		r.check(os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	log, err := os.Create(filepath.Join(dir, "registry.log"))
	r.check(err)
	defer log.Close()
	server := sandboxtest.Command(t.Context(), t, nil, program, "serve", filepath.Join(dir, "config.yml"))
	server.Stdout, server.Stderr = log, log
	r.check(server.Start())
	t.Cleanup(func() {
		_ = server.Wait() // killed, as the test has ended
		sandboxtest.ShowLogs(t, dir)
	})
	sandboxtest.Eventually(t, "the registry listens", func() bool {
		text, _ := os.ReadFile(log.Name())
		if match := regexp.MustCompile(`listening on (127\.0\.0\.1:\d+),`).FindSubmatch(text); match != nil {
			r.host = string(match[1])
		}
		return r.host != ""
	})
	return r
}

func (r registry) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r registry) push(name string, blobs ...imagetest.Blob) {
	r.Helper()
	repository, err := remote.NewRepository(r.host + "/" + name)
	r.check(err)
	repository.Client = &auth.Client{Client: r.client, Credential: auth.StaticCredential(r.host, auth.Credential{Username: registryUser, Password: registryPassword})}
	ocitest.Push(r, repository, blobs...)
}

// sandbox returns two nodes whose agents trust the registry's CA.
func (r registry) sandbox() *sandboxtest.Box {
	return sandboxtest.Start(r.T, sandbox.Config{Cluster: pvesim.Options{Nodes: 2}, Env: []string{"SSL_CERT_FILE=" + r.caFile}})
}

func setLogin(t *testing.T, box *sandboxtest.Box, password string) {
	t.Helper()
	if result := box.Try(registryUser+":"+password+"\n", "secret", "set", "hub"); result.Code != 0 {
		t.Fatal(result)
	}
}

// awaitPull returns the digest of the file that the Image means, once that is this manifest's.
func awaitPull(t *testing.T, box *sandboxtest.Box, name string, manifest imagetest.Blob) (digest string) {
	t.Helper()
	sandboxtest.Eventually(t, "the image is pulled", func() bool {
		s := box.Get("image", name).Status
		digest = string(s.Digest)
		return s.Detail != nil && strings.Contains(s.Detail.Source, manifest.Digest())
	})
	return digest
}

const containerDocuments = `
kind: Image
name: app
source: {oci: "%s/team/app:stable", every: 1s, auth: {secret: hub}}
keep: 1
---
kind: Container
name: app-1
vmid: 130
node: pve2
onNewImage: replace
config:
  rootfs: {image: app, storage: data, size: 1G}
  mp0: {name: state, storage: data, size: 1G, mp: /data}
`

func TestAContainerFollowsAMovingTagAndKeepsItsData(t *testing.T) {
	t.Parallel()
	const vmid, marker = 130, "written under the first image"
	r := startRegistry(t)
	box := r.sandbox()
	release := func(text, program string) imagetest.OCI {
		return imagetest.OCI{Text: text, Architecture: runtime.GOARCH, Entrypoint: []string{program}, Volumes: []string{"/data"}}
	}
	first, bad, third := release("first", "/v1"), release("second sim:crash", "/v2"), release("third", "/v3")
	publish := func(build imagetest.OCI) string {
		other := imagetest.OCI{Architecture: "s390x"}
		r.push("team/app:s390x", other.Blobs()...)
		index := imagetest.OCIIndex(other, build)
		r.push("team/app:stable", append(build.Blobs(), index)...)
		return awaitPull(t, box, "app", index)
	}
	wantServing := func(build imagetest.OCI) {
		t.Helper()
		g, _ := box.Cluster.Guest(vmid)
		if !g.Running || g.Config["entrypoint"] != build.Entrypoint[0] || !bytes.Contains(box.Cluster.Head(vmid, "rootfs"), []byte(build.Text)) {
			t.Fatalf("the container does not run %q: %+v", build.Text, g)
		}
		if !bytes.Contains(box.Cluster.Head(vmid, "mp0"), []byte(marker)) {
			t.Fatalf("the marker is gone under %q", build.Text)
		}
	}

	setLogin(t, box, "wrong-horse")
	box.Apply(fmt.Sprintf(containerDocuments, r.host))
	sandboxtest.Eventually(t, "the login is refused", func() bool {
		s := box.Get("image", "app").Status
		return s.Reason == status.SourceFailing && strings.Contains(s.Message, "refuses the login") && strings.Contains(s.Next, "pvectl secret set hub")
	})
	r.push("team/app:stable", first.Blobs()...)
	setLogin(t, box, registryPassword)
	firstDigest := awaitPull(t, box, "app", first.Manifest())
	box.Pvectl("wait", "--digest", firstDigest)
	g, _ := box.Cluster.Guest(vmid)
	path, err := box.Cluster.VolumePath(g.Node, g.Volumes["mp0"])
	r.check(err)
	volume, err := os.OpenFile(path, os.O_WRONLY, 0)
	r.check(err)
	_, err = volume.WriteString(marker)
	r.check(err)
	r.check(volume.Close())
	wantServing(first)

	publish(bad)
	sandboxtest.Eventually(t, "the bad image is rolled back", func() bool { return box.Get("container", "app-1").Status.Reason == status.RolledBack })
	wantServing(first)

	box.Pvectl("wait", "--digest", publish(third))
	wantServing(third)

	if digest := publish(first); digest != firstDigest {
		t.Fatalf("the first image is now %s, and was %s", digest, firstDigest)
	}
	box.Pvectl("wait", "--digest", firstDigest)
	wantServing(first)

	if listed := box.Pvectl("secret", "list"); !strings.Contains(listed, "image") || !strings.Contains(listed, "app") {
		t.Errorf("the secret's users are not listed:\n%s", listed)
	}
	wantNoLogin(t, box)
}

// wantNoLogin searches all that the programs show, log and store. Only the store of secrets may have it, and must.
func wantNoLogin(t *testing.T, box *sandboxtest.Box) {
	t.Helper()
	described, _ := json.Marshal(box.Get("image", "app"))
	texts := map[string]string{"status": string(described), "dump": box.Pvectl("dump"), "events": box.Pvectl("events", "-o", "json")}
	_ = filepath.WalkDir(box.Dir, func(path string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && info.Size() < 16<<20 {
			data, _ := os.ReadFile(path)
			texts[path] = string(data)
		}
		return nil
	})
	stored := false
	for where, text := range texts {
		switch {
		case !strings.Contains(text, "-horse"):
		case strings.Contains(strings.ToLower(strings.TrimPrefix(where, box.Dir)), "secrets"):
			stored = true
		default:
			t.Errorf("the login is in %s", where)
		}
	}
	if !stored {
		t.Error("the search did not reach the store")
	}
}

func TestAVMFollowsAContainerdisk(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	box := r.sandbox()
	setLogin(t, box, registryPassword)
	for _, text := range []string{"version 1", "version 2"} {
		disk := imagetest.QCOW2([]byte(text), 0)
		r.push("disks/os:13", ocitest.Image(ocitest.Gzipped(imagetest.Member{Name: "disk/os.img", Data: disk}))...)
		box.Apply(strings.NewReplacer("match: os-*", fmt.Sprintf("source: {oci: '%s/disks/os:13', every: 1s, auth: {secret: hub}}", r.host), "pve3", "pve2").Replace(documents))
		box.Pvectl("wait", "--digest", string(imagetest.Digest(disk)))
		if g := box.VM("web-1"); !g.Running || !bytes.Contains(box.Cluster.Head(g.VMID, "scsi0"), []byte(text)) {
			t.Fatalf("web-1 does not run %q: %+v", text, g)
		}
	}
}
