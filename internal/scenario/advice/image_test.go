package advice

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/rig"
)

const app = "image app"

var imageTroubles = []trouble{{
	name: "nothing promoted", reason: status.AwaitingPromotion, ref: app, cause: created("from: os"),
	ways: []way{{run("pvectl promote image app")}},
}, {
	name: "a failed hook", reason: status.TestFailed, ref: app,
	cause: func(s *site) {
		s.AddHook("smoke", "exit 1")
		addFile("app-1.raw")(s)
		s.write("profile trial", slices.Concat(usual["vm"], []string{"kind: Profile", "hooks: {afterStart: smoke}"})...)
		s.change("match: app-*", "test: {profile: trial}")
		s.Await(app, status.TestFailed)
		s.AddHook("smoke", "true")
	},
	ways: []way{{byHand("add a newer image", addFile("app-2.raw"))}, {run("pvectl retry image app")}},
}, {
	name: "no file", reason: status.ImageMissing, ref: app, cause: created("match: app-*"),
	ways: []way{{byHand("copy one into a storage's import", addFile("app-1.raw")), run("pvectl get file")}},
}, {
	name: "no document", reason: status.ImageMissing, cause: created(" scsi0: {image: app, storage: data, size: 1G}"),
	ways: []way{{editOf(app, "apply an Image document of that name", "match: os-*")}},
}, {
	name: "no checksum", reason: status.ImageUnverified, ref: app,
	cause: func(s *site) { addFile("app-1.raw")(s); s.change("match: app-*", "verify: required") },
	ways:  []way{{byHand(`or (\S+\.sha256), in the same folder`, func(s *site) { s.addChecksum(s.said[1], "app-1.raw") })}},
}, {
	name: "wrong checksum", reason: status.ImageUnverified, ref: app,
	cause: func(s *site) {
		s.addChecksum("app-1.raw.sha256", "app-1.raw")
		s.AddImage("pve1", "app-1.raw", "cut short")
		s.change("match: app-*")
	},
	ways: []way{
		{byHand("copy the image again", addFile("app-1.raw"))},
		{byHand("update its checksum file", func(s *site) { s.addChecksum("app-1.raw.sha256", "cut short") })},
	},
}, {
	name: "an error page", reason: status.ImageRejected, ref: app,
	cause: func(s *site) {
		s.AddFile("pve1", "local:import/app-1.raw", []byte("<html><body>404 Not Found</body></html>"))
		s.change("match: app-*")
	},
	ways: []way{{byHand("replace the file", addFile("app-1.raw"))}},
}, {
	name: "a template for a VM", reason: status.ImageRejected,
	cause: func(s *site) {
		addFile("app-1.tar")(s)
		s.write(app, "match: app-*")
		s.change(" scsi0: {image: app, storage: data, size: 1G}")
	},
	ways: []way{{edit("name another Image", " scsi0: {image: os, storage: data, size: 1G}")}},
}, {
	name: "two flavours", reason: status.ImageConflict, ref: app,
	cause: func(s *site) { addFile("app-1-ufs.raw")(s); addFile("app-1-zfs.raw")(s); s.change("match: app-*") },
	ways:  []way{{edit("narrow the Image's match", "match: app-*-zfs.raw")}},
}, {
	name: "two storages", reason: status.ImageConflict, ref: app,
	cause: func(s *site) {
		_, content := rig.Image("app-2.raw", "elsewhere")
		s.AddFile("pve1", "pve-shared:import/app-2.raw", content)
		addFile("app-1.raw")(s)
		s.Settle()
		s.change("match: app-*")
	},
	ways: []way{{edit(`one of the lines: (storage: [\w-]+)`, "$1")}, {edit(`or (storage: [\w-]+)`, "$1")}},
}, {
	name: "order", reason: status.ImageConflict, ref: app,
	cause: func(s *site) {
		addFile("app-787b79bb.raw")(s)
		s.start("match: app-*")
		addFile("app-3765a79c.raw")(s)
	},
	ways: []way{
		{edit(`the line: (pin: \w+)`, "$1"), byHand("remove that afterwards", func(s *site) { s.Settle(); s.change("pin:") })},
		{edit(`or (order: \w+)`, "$1")},
	},
}, {
	name: "one name, two contents", reason: status.ImageConflict, ref: app, cluster: threeNodes,
	cause: func(s *site) {
		addFile("app-1.raw")(s)
		s.AddImage("pve2", "app-1.raw", "other")
		s.change("match: app-*")
	},
	ways: []way{
		{byHand("delete or replace the wrong file", func(s *site) { s.RemoveFile("pve2", "local:import/app-1.raw") })},
		{edit("pin the right one by its sha256", "pin: "+digestOf("app-1.raw"))},
	},
}, {
	name: "404", reason: status.SourceFailing, ref: app,
	cause: download("ap-1.raw"),
	ways:  []way{{byHand("correct the Image's source", download("app-1.raw"))}},
}, {
	name: "stopped", reason: status.AgentSilent, ref: dns, cluster: threeNodes,
	cause: func(s *site) { s.StopAgent("pve2"); s.change("node: pve2") },
	ways:  []way{{run("systemctl")}},
}, {
	name: "smaller than its image", reason: status.SizeMismatch,
	cause: func(s *site) {
		s.start()
		_, disk := rig.Image("os-2.raw", "version 2")
		s.RemoveFile("pve1", "local:import/os-1.raw")
		s.AddFile("pve1", "local:import/os-2.qcow2", imagetest.QCOW2(disk, 2<<30))
	},
	ways: []way{{edit(`set size to (\S+) or more`, " scsi0: {image: os, storage: data, size: $1}")}},
}}

// addFile adds an image whose text is its name.
func addFile(name string) func(*site) { return func(s *site) { s.AddImage("pve1", name, name) } }

func digestOf(text string) string {
	_, content := rig.Image("any.raw", text)
	return string(imagetest.Digest(content))
}

// addChecksum says of app-1.raw that it is the image with a text.
func (s *site) addChecksum(file, text string) {
	folder := filepath.Join(s.Sim.StorageDir("pve1", "local"), "import")
	s.Must(os.WriteFile(filepath.Join(folder, file), []byte(strings.TrimPrefix(digestOf(text), "sha256:")+"  app-1.raw\n"), 0o600))
	s.Rescan()
}

// download gives the Image a file of the publisher as its source.
func download(file string) func(*site) {
	return func(s *site) {
		s.change("match: a*", "source: {url: '"+s.publisher+"/"+file+"', checksum: '"+digestOf("app-1.raw")+"'}")
	}
}

// servePublisher offers app-1.raw. It keeps no connection, since an open socket stops the rig's clock.
func servePublisher(w http.ResponseWriter, request *http.Request) {
	w.Header().Set("Connection", "close")
	if request.URL.Path != "/app-1.raw" {
		http.NotFound(w, request)
		return
	}
	_, content := rig.Image("app-1.raw", "app-1.raw")
	_, _ = w.Write(content)
}
