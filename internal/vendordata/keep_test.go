package vendordata_test

import (
	"testing"

	"pve-operator/internal/vendordata"
)

const (
	hostKey    = "cat /etc/ssh/ssh_host_ed25519_key"
	bakedKey   = "echo baked >/etc/ssh/ssh_host_ed25519_key; echo baked >/etc/ssh/ssh_host_rsa_key"
	newID      = "rm /var/lib/cloud/instance/sem/config_ssh"
	wholeBoot  = "hook; cloud_init; unit start; "
	keysOnDisk = "grep -ac 'private [0-9a-f-]\\{36\\}' "
)

func TestHostKeysStayFromTheFirstBootOn(t *testing.T) {
	eachOwn := func(t *testing.T, made bool) {
		g := newGuest(t)
		if device := g.drive("db"); !made {
			g.host("mkfs.ext4", "-q", device)
		}
		l := layout(own("db", "/srv/db"))
		first := g.image(bakedKey)
		key := g.run(l, wholeBoot+hostKey)
		if key == "baked" {
			t.Fatal("the guest kept the key that came with its image")
		}
		g.shell(newID)
		g.boot(l, hostKey, key)
		g.image(bakedKey)
		g.boot(l, hostKey+"; stat -c '%n %U %a' /etc/ssh/*", key, "/etc/ssh/ssh_host_ed25519_key root 600")

		g.boot(l, "echo rotated >/etc/ssh/ssh_host_ed25519_key")
		g.disk = first
		g.boot(l, hostKey, "rotated")
	}
	t.Parallel()
	t.Run("formatted by the boothook", func(t *testing.T) { eachOwn(t, true) })
	t.Run("formatted by others", func(t *testing.T) { eachOwn(t, false) })
}

func TestHostKeysOfARunningGuestAreKept(t *testing.T) {
	g := newGuest(t)
	g.image("")
	key := g.shell("cloud_init; " + hostKey)
	g.drive("db")
	g.boot(layout(own("db", "/srv/db")), hostKey, key)
	g.image("")
	g.boot(layout(own("db", "/srv/db")), hostKey, key)
}

func TestServiceCannotReachTheHostKeys(t *testing.T) {
	g := newGuest(t)
	g.drive("db")
	g.host("mkfs.ext4", "-q", g.drive("adopted"))
	g.image(database)
	g.boot(layout(own("db", "/srv/db")), "ls -A /srv/db; can as db ls /run/pve-operator-guest", ".profile", "main", "no")
	g.boot(layout(own("adopted", "/srv/db")), `
		chown -R db /srv/db || true
		can as db ls /srv/db/.pve-operator
		can as db mv /srv/db/.pve-operator /srv/db/mine`, "no", "no")
}

func TestStateThatAServiceMadeIsNotTrusted(t *testing.T) {
	g := newGuest(t)
	device := g.drive("db")
	g.image(database + "mkfs.ext4 -q " + device + "; mount " + device + " /tmp; install -d -m 700 -o db /tmp/.pve-operator")
	g.refuses(layout(own("db", "/srv/db")), "/srv/db/.pve-operator is not root's alone")
}

func TestNoHostKeyIsOnADisk(t *testing.T) {
	g := newGuest(t)
	travels, stays := g.drive("travels"), g.drive("stays")
	g.image("")
	count := keysOnDisk + travels + " " + stays + " || true"
	g.boot(layout(disk("travels", "/data"), own("stays", "/srv")), "echo mine >/srv/rows")
	equal(t, g.shell(count), travels+":0", stays+":1")

	g.image("")
	g.boot(layout(disk("stays", "/srv")), "cat /srv/rows", "mine")
	equal(t, g.shell(count), travels+":0", stays+":0")
}

func persisting(mounts ...vendordata.Mount) vendordata.Layout {
	return vendordata.Layout{Mounts: mounts, Persist: []string{"/etc/app", "/etc/certs", "/etc/motd", "/etc/new.conf", "/opt/site.example"}}
}

const (
	appImage = "account app 101; mkdir /etc/app; echo image >/etc/app/a; echo image >/etc/motd; chown app /etc/app /etc/motd; chmod 640 /etc/motd"
	useKept  = `cat /etc/app/a /etc/motd
		echo 1 >/etc/app/a; echo 2 >/etc/certs/b; sed -i s/image/3/ /etc/motd; echo 4 >/etc/new.conf
		mkdir -p /opt/site.example; echo 5 >/opt/site.example/c`
	readKept = "cat /etc/app/a /etc/certs/b /etc/motd /etc/new.conf /opt/site.example/c | xargs; stat -c '%U %a' /etc/app /etc/motd"
)

func TestPersistKeepsFoldersAndFiles(t *testing.T) {
	g := newGuest(t)
	g.drive("travels")
	device := g.drive("db")
	l := persisting(disk("travels", "/data"), own("db", "/srv"))
	first := g.image(appImage)
	g.boot(l, useKept, "image", "image")
	g.image("account other 101; account app 102")
	g.boot(l, readKept+"; findmnt -rno TARGET "+device+" | head -n 1; ls -A /srv /data | xargs; echo 6 >/etc/motd", "1 2 3 4 5", "app 755", "app 640", "/srv", "/data: /srv:")
	g.disk = first
	g.boot(l, readKept, "1 2 6 4 5", "app 755", "app 640")
}

func TestKeptFileThatWasNotSavedOutlastsTheNextBoot(t *testing.T) {
	g := newGuest(t)
	g.drive("db")
	l := persisting(own("db", "/srv"))
	g.image(appImage)
	g.run(l, wholeBoot+"echo unsaved >/etc/motd")
	equal(t, g.run(l, "hook; cat /etc/motd"), "unsaved")
	g.image(appImage)
	g.boot(l, "cat /etc/motd", "unsaved")
}

func TestKeptPathsFollowTheFirstOwnVolume(t *testing.T) {
	g := newGuest(t)
	g.drive("new")
	g.drive("db")
	g.image(appImage)
	g.boot(persisting(own("db", "/srv")), useKept, "image", "image")
	key := g.shell(hostKey)
	g.image(appImage)
	g.boot(persisting(own("new", "/data"), own("db", "/srv")), "")
	g.image(appImage)
	g.boot(persisting(own("new", "/data")), readKept+"; "+hostKey, "1 2 3 4 5", "app 755", "app 640", key)
}

func TestKeptFolderMayHoldAMount(t *testing.T) {
	g := newGuest(t)
	device := g.drive("db")
	l := vendordata.Layout{Mounts: []vendordata.Mount{own("db", "/srv/db")}, Persist: []string{"/srv"}}
	g.image(database)
	g.boot(l, "echo 1 >/srv/a; echo 2 >/srv/db/b")
	g.image("")
	g.boot(l, "cat /srv/a /srv/db/b /srv/db/main/rows; grep -F ' "+device+" ' /proc/self/mountinfo | head -n 1 | cut -d ' ' -f 5", "1", "2", "image", "/srv/db")
}
