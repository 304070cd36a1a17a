package agent_test

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"pve-operator/internal/bus"
	"pve-operator/internal/fitting"
	"pve-operator/internal/image/imagetest"
)

var withDhclient = imagetest.Archive(imagetest.Member{Name: "etc/dhcp/dhclient.conf", Data: []byte("request routers;\n")})

func fitJob(volume string) bus.AgentJob {
	return bus.AgentJob{Fit: &bus.FitJob{Volume: volume, For: fitting.Container{VMID: 100}}}
}

func TestAFittedTemplateIsHiddenAndOnlyItCanBeDiscarded(t *testing.T) {
	n := startNode(t)
	const source = "local:vztmpl/debian.tar.gz"
	n.write("local/template/cache/debian.tar.gz", imagetest.Gzip(withDhclient))
	n.file(bus.ImageAdded, source)

	fitted := n.done(fitJob(source)).Volume
	packed, err := os.ReadFile(n.path("local/template/cache/" + strings.TrimPrefix(fitted, "local:vztmpl/")))
	n.check(err)
	plain, err := zstd.DecodeTo(nil, packed)
	n.check(err)
	if !bytes.HasSuffix(plain, withDhclient) || !bytes.Contains(plain, []byte("dhcp-client-identifier")) {
		t.Errorf("%s is not the additions and then the template", fitted)
	}
	want(t, "the announced files", len(n.inventory("local")), 1)

	for _, other := range []string{source, "local:vztmpl/.pveop.x/../debian.fitted.tar"} {
		refused(n, bus.AgentDiscardFitted, bus.DiscardFittedRequest{Volume: other}, bus.AgentInvalid, "is kept")
	}
	for range 2 {
		_, err = ask(n, bus.AgentDiscardFitted, bus.DiscardFittedRequest{Volume: fitted})
		n.check(err)
	}
	want(t, "the folder", n.names("local/template/cache"), []string{"debian.tar.gz"})
}

func TestATemplateThatNeedsNothingIsNotCopied(t *testing.T) {
	n := startNode(t)
	n.write("local/template/cache/plain.tar", imagetest.Tar(nil))
	want(t, "the template", n.done(fitJob("local:vztmpl/plain.tar")).Volume, "local:vztmpl/plain.tar")
	n.fails(fitJob("local:vztmpl/gone.tar"), bus.AgentNotFound, "deleted or renamed")
	n.fails(fitJob("local:iso/live.iso"), bus.AgentInvalid, "is no template")
}

func TestATemplateOnAShareThatIsOnlyReadIsFittedOnTheNode(t *testing.T) {
	if !withOwnMounts(t) {
		return
	}
	n := newCluster(t).node("pve1")
	n.write("export/template/cache/debian.tar.gz", imagetest.Gzip(withDhclient))
	n.mount(n.path("export"), "share", "", unix.MS_BIND, "")
	n.check(unix.Mount("", n.path("share"), "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	n.storages("dir: share\n\tpath DIR/share\n\tcontent vztmpl\n\tshared 1\n")
	n.start().storageIn("share", bus.StorageStandby)

	job := fitJob("share:vztmpl/debian.tar.gz")
	job.Fit.AnyStorage = true
	if fitted := n.done(job).Volume; !strings.HasPrefix(fitted, "local:vztmpl/.pveop.") {
		t.Errorf("the result is %s", fitted)
	}
}
