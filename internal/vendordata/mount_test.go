package vendordata_test

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/internal/vendordata"
)

const database = `
	account db 101
	mkdir -p /srv/db/main
	echo image >/srv/db/main/rows
	echo hidden >/srv/db/.profile
	ln /srv/db/main/rows /srv/db/main/link
	chown -R db:db /srv/db
	chmod 2750 /srv/db
	setfattr -n user.note -v folder /srv/db
	setfattr -n user.note -v file /srv/db/main/rows
`

const describeDatabase = `cd /srv/db; find . -printf '%p %u:%g %m\n' | sort; getfattr --only-values -n user.note . main/rows; echo; stat -c %h main/rows; cat main/rows`

var filledDatabase = []string{". db:db 2750", "./.profile db:db 644", "./main db:db 755", "./main/link db:db 644", "./main/rows db:db 644", "folderfile", "2", "image"}

func TestVolumeIsFilledOnceAndOutlastsBootDisks(t *testing.T) {
	eachKind(t, func(g *guest, m vendordata.Mount) {
		device := g.drive("db")
		g.image(database)
		g.boot(layout(m), describeDatabase+"; echo mine >main/rows", filledDatabase...)
		g.boot(layout(m), "hook; cat /srv/db/main/rows; findmnt -no FSTYPE /srv/db", "mine", m.FS)

		g.image(database + "echo new >/srv/db/new")
		before := g.writes(device)
		out := g.run(layout(m), "hook; awk '{ print $7 }' /sys/block/"+strings.TrimPrefix(device, "/dev/")+"/stat")
		if strings.HasPrefix(before, out+" ") {
			g.t.Error("the boothook wrote nothing to the volume")
		}
		// The guest agent reports a device's first mount.
		g.boot(layout(m), "cat /srv/db/main/rows; ls /srv/db; findmnt -rno TARGET "+device+" | head -n 1; rm -r /srv/db/main /srv/db/.profile", "mine", "main", "/srv/db")
		g.image(database)
		g.boot(layout(m), "ls -A /srv/db")
	})
}

func TestDiskIsAPlainFileSystem(t *testing.T) {
	g := newGuest(t)
	device := g.drive("db")
	g.image(database)
	g.boot(layout(disk("db", "/srv/db")), "")
	g.image("mkdir -p /srv/db; account db 101")
	equal(t, g.shell("mount "+device+" /srv/db; "+describeDatabase), filledDatabase...)
}

func TestFillSurvivesAPowerCutAtEachStep(t *testing.T) {
	t.Parallel()
	for _, m := range []vendordata.Mount{own("db", "/srv/db"), disk("db", "/srv/db")} {
		t.Run(fmt.Sprint("disk=", m.Disk), func(t *testing.T) {
			g := newGuest(t)
			device := g.drive("db")
			g.disk = g.device()
			cuts := 0
			for cut := true; cut; cuts++ {
				g.host("blkdiscard", "--force", device)
				g.host("mkfs.ext4", "-qF", g.disk)
				g.shell(database)
				cut = g.cutsPower(layout(m), cuts+1, "fill|/data|/srv|covered/")
				g.boot(layout(m), describeDatabase, filledDatabase...)
			}
			if cuts < 10 {
				t.Errorf("the boothook took only %d steps", cuts)
			}
		})
	}
}

// cutsPower runs the boothook until the nth of its steps that match, and reports whether it has so many.
// For every other n the journals are written first.
func (g *guest) cutsPower(l vendordata.Layout, n int, pattern string) bool {
	g.t.Helper()
	out, poweredOff := g.try(l, fmt.Sprintf("[ %d = 0 ] || : >/run/flush; cut_power_at %d '%s'; hook", n%2, n, pattern))
	if poweredOff && !strings.Contains(out, "the power was cut") {
		g.t.Fatalf("the guest powered off by itself:\n%s", out)
	}
	return poweredOff
}

func TestFileSystemOfOthersIsNeverFilled(t *testing.T) {
	eachKind(t, func(g *guest, m vendordata.Mount) {
		g.host("mkfs."+m.FS, "-q", g.drive("db"))
		g.image(database)
		g.boot(layout(m), "ls /srv/db | grep -v lost+found || true; echo mine >/srv/db/rows")
		g.image(database)
		g.boot(layout(m), "cat /srv/db/rows", "mine")
	})
}

func TestHalfFilledVolumeThatWasUsedByHandKeepsItsFiles(t *testing.T) {
	g := newGuest(t)
	device := g.drive("db")
	g.image(database)
	equal(t, g.shell("mkfs.ext4 -q -L pve-operator "+device+"; mount "+device+" /tmp; mkdir -m 700 /tmp/.pve-operator-fill; mkdir /tmp/.pve-operator-fill/copying; echo mine >/tmp/rows"))
	g.boot(layout(disk("db", "/srv/db")), "ls -A /srv/db; cat /srv/db/rows", "lost+found", "rows", "mine")
}

func TestNoVolumeIsWrittenUnlessAllCanBeMounted(t *testing.T) {
	t.Parallel()
	write := func(offset int, text string) string {
		return fmt.Sprintf("printf '%s' | dd of=$1 bs=1 seek=%d status=none", text, offset)
	}
	for _, c := range []struct{ name, prepare, reason string }{
		{"another file system", "mkfs.xfs -q $1", "holds xfs, not just ext4"},
		{"an older ext", "mkfs.ext3 -q $1", "holds ext3"},
		{"swap", "mkswap $1", "holds swap"},
		{"a DOS table", "echo label: dos | sfdisk -q $1", "holds dos"},
		{"only the backup of a GPT", "echo label: gpt | sfdisk -q $1; dd if=/dev/zero of=$1 bs=512 seek=1 count=33", "holds PMBR gpt"},
		{"LUKS", write(0, `LUKS\272\276\000\001`), "holds crypto_LUKS"},
		{"RAID", write(320<<20-65536, `\374\116\053\251\000\000\000\000\132`), "holds linux_raid_member"},
		{"ext4 within a table", "mkfs.ext4 -q $1; " + write(446, `\000\000\002\000\203\000\003\000\001\000\000\000\010`) + "; " + write(510, `\125\252`), "holds dos ext4"},
		{"a damaged ext4", "mkfs.ext4 -q $1; debugfs -w -R 'clri <2>' $1", "cannot be mounted, and was left as it is"},
		{"a drive that cannot be read", "truncate -s 0 $(losetup -nO BACK-FILE $1); losetup -c $1", "cannot be read"},
	} {
		t.Run(c.name, func(t *testing.T) {
			g := newGuest(t)
			blank, bad := g.drive("first"), g.drive("db")
			g.host("sh", "-ec", c.prepare+"; blockdev --flushbufs $1", "sh", bad)
			g.image(database)
			before := g.writes(blank) + g.writes(bad)
			g.refuses(layout(own("first", "/data"), own("db", "/srv/db")), c.reason)
			equal(t, g.writes(blank)+g.writes(bad), before)
		})
	}
}

func TestBootFailsWithTheReason(t *testing.T) {
	g := newGuest(t)
	device := g.drive("db")
	g.drive("twin")
	g.drive("twin")
	g.image(database + "ln -s srv /link")
	before := g.writes(device)
	adopted := own("db", "/srv/db")
	adopted.Format = false
	g.refuses(layout(adopted), "formats only volumes that it made")
	g.refuses(layout(own("d", "/srv/db")), "cannot mount volume d at /srv/db: no drive has that serial")
	g.refuses(layout(own("twin", "/srv/db")), "several drives have that serial")
	g.refuses(layout(own("db", "/link/db")), "/link/db leads through a symbolic link to /srv/db")
	g.refuses(layout(own("db", "/srv/db/.profile")), "is a file in this image")
	equal(t, g.writes(device), before)
}

func TestDriveThatAppearsLateIsAwaited(t *testing.T) {
	g := newGuest(t)
	g.drive("db")
	g.image(database)
	equal(t, g.run(layout(own("db", "/srv/db")), ": >/run/late; hook; can mountpoint /srv/db"), "yes")
}

func TestNestedMountsGoInOrder(t *testing.T) {
	g := newGuest(t)
	g.drive("outer")
	inner := g.drive("inner")
	g.image(database)
	g.boot(layout(own("outer", "/srv")), "rm -r /srv/db")
	both := layout(disk("inner", "/srv/db"), own("outer", "/srv"))
	g.boot(both, "findmnt -no SOURCE /srv/db; cat /srv/db/main/rows", inner, "image")

	// Whoever may write to the outer volume must not choose where the inner one is mounted.
	g.boot(both, "umount /srv/db; rmdir /srv/db; ln -s /etc /srv/db")
	g.refuses(both, "/srv/db leads through a symbolic link to /etc")
}

func TestPathsStayText(t *testing.T) {
	g := newGuest(t)
	g.drive("db")
	const odd = ` a  'b' "c" $(touch x) ` + "`touch y`" + ` * [a-z]? -é日本 %n \n\ `
	l := vendordata.Layout{Mounts: []vendordata.Mount{own("db", "/srv/"+odd)}, Persist: []string{"/opt/" + odd, "/opt/" + odd + ".conf"}}
	for _, path := range append(l.Persist, l.Mounts[0].Path) {
		check(t, vendordata.CheckPath(path))
	}
	name := "IFS= read -r odd <<'END'\n" + odd + "\nEND\n"
	g.image(name + `mkdir -p "/srv/$odd"; echo image >"/srv/$odd/a"`)
	g.boot(l, name+`echo 1 >"/srv/$odd/b"; echo 2 >"/opt/$odd/c"; echo 3 >"/opt/$odd.conf"; grep -cF '%%n \n\ .conf/' /run/systemd/system/*.path`, "1")
	g.image("")
	g.boot(l, name+`cat "/srv/$odd/a" "/srv/$odd/b" "/opt/$odd/c" "/opt/$odd.conf"; find /srv /opt /x /y -maxdepth 1 | wc -l`, "image", "1", "2", "3", "5")
}

func TestFileSystemGrowsWithItsDrive(t *testing.T) {
	eachKind(t, func(g *guest, m vendordata.Mount) {
		if m.FS == "ext4" && !strings.Contains(g.host("setpriv", "--dump", "--dump"), "sys_resource") {
			g.t.Skip("skipped: growing a mounted ext4 needs CAP_SYS_RESOURCE; make guests covers it")
		}
		device := g.drive("db")
		g.image(database)
		const over400M = "can test $(df --output=size -m /srv/db | tail -n 1) -gt 400"
		g.boot(layout(m), over400M, "no")
		g.host("truncate", "-s", "640M", g.host("losetup", "-nO", "BACK-FILE", device))
		g.host("losetup", "-c", device)
		g.boot(layout(m), over400M, "yes")
	})
}

func TestBootWithoutTheBoothook(t *testing.T) {
	g := newGuest(t)
	g.drive("db")
	g.image(database)
	g.boot(layout(own("db", "/srv/db")), "echo mine >/srv/db/main/rows")

	equal(t, g.shell("ls -A /srv/db; can touch /srv/db/x; can mv /srv/db /srv/other"), "no", "no")
	equal(t, g.shell("test -e /etc/systemd/system/sysinit.target.wants/pve-operator-guest.service; unit start; cat /srv/db/main/rows"), "mine")

	// The document may have dropped the volume, so the boot goes on.
	g.drives = nil
	equal(t, g.shell("unit start; can touch /srv/db/x"), "no")
	blank := g.drive("db")
	before := g.writes(blank)
	equal(t, g.shell("unit start; can touch /srv/db/x"), "no")
	equal(t, g.writes(blank), before)
}

func TestFailedFirstBootLocksThePathForLaterOnes(t *testing.T) {
	g := newGuest(t)
	g.image(database)
	g.refuses(layout(own("db", "/srv/db")), "no drive has that serial")
	equal(t, g.shell("unit start; can touch /srv/db/main/rows"), "no")
}

func TestSettingsThatFailedDoNotBlockBootsWithoutTheBoothook(t *testing.T) {
	g := newGuest(t)
	g.drive("db")
	g.drive("other")
	g.image(database + "mkdir /opt; ln -s opt /link")
	g.refuses(layout(own("db", "/srv/db"), own("other", "/link")), "symbolic link")
	equal(t, g.shell("can unit start; can touch /srv/db/main/rows; can touch /link/x"), "no", "no", "yes")
}

func TestDroppedMountIsGivenBack(t *testing.T) {
	g := newGuest(t)
	g.drive("other")
	g.drive("db")
	g.image(database)
	g.boot(layout(own("other", "/data"), own("db", "/srv/db")), "echo mine >/srv/db/main/rows")
	g.drives = g.drives[:1]
	g.boot(layout(own("other", "/data")), describeDatabase+"; touch x", filledDatabase...)
	g.drives = nil
	g.boot(layout(), "can touch /data/x", "yes")
}

func TestUnitDoesNotWaitForACloudInitThatComesLater(t *testing.T) {
	g := newGuest(t)
	g.drive("db")
	g.image(database)
	const waits = "; hook; can grep cloud-init /etc/systemd/system/pve-operator-guest.service"
	equal(t, g.run(layout(own("db", "/srv/db")), "true"+waits), "yes")
	equal(t, g.run(layout(own("db", "/srv/db")), ": >/run/sysinit-is-active"+waits), "no")
}

func TestServiceThatStartedEarlierIsStoppedAndStartedAgain(t *testing.T) {
	g := newGuest(t)
	g.drive("db")
	g.image(database)
	equal(t, g.run(layout(own("db", "/srv/db")), `
		exec 5</srv/db/main/rows
		echo 0::/system.slice/db.service >/run/cgroup
		mount --bind /run/cgroup /proc/$$/cgroup
		hook
		grep -F db.service /run/systemctl.log`), "stop -- db.service", "restart --no-block -- db.service")
}
