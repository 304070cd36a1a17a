package vendordata_test

import (
	"fmt"
	"testing"

	"pve-operator/internal/vendordata"
)

const (
	twoAccounts     = "account a 101; account b 102"
	swappedAccounts = "account b 101; account a 102"
	makeOwned       = "cd /srv/db; touch a1 a2 b1 b2; chown a:b a1 a2; chown b:a b1 b2"
	listOwners      = "cd /srv/db; stat -c %n=%U:%G a1 a2 b1 b2 | xargs"
	rightOwners     = "a1=a:b a2=a:b b1=b:a b2=b:a"
)

func TestOwnersStayByName(t *testing.T) {
	eachKind(t, func(g *guest, m vendordata.Mount) {
		g.drive("db")
		first := g.image(twoAccounts)
		g.boot(layout(m), makeOwned+`
			chown a:a .
			ln -s /etc/passwd link; chown -h a link
			touch tool; chown a:b tool; chmod 6755 tool; setcap cap_net_raw=p tool
			mkdir shared; setfacl -m u:a:rwx,u:b:r-x,d:g:a:r-x shared`)
		describe := listOwners + "; stat -c '%n %U %a' . link tool /etc/passwd | xargs; getcap tool; getfacl shared | grep ':[ab]:' | sort | xargs"
		want := []string{rightOwners, ". a 755 link a 777 tool a 6755 /etc/passwd root 644", "tool cap_net_raw=p", "default:group:a:r-x user:a:rwx user:b:r-x"}
		g.image(swappedAccounts)
		g.boot(layout(m), describe, want...)
		g.disk = first
		g.boot(layout(m), describe, want...)
	})
}

func TestOwnersSurviveAPowerCutAtEachStep(t *testing.T) {
	t.Parallel()
	for _, m := range []vendordata.Mount{own("db", "/srv/db"), disk("db", "/srv/db")} {
		t.Run(fmt.Sprint("disk=", m.Disk), func(t *testing.T) {
			g := newGuest(t)
			g.drive("db")
			first := g.image(twoAccounts)
			g.boot(layout(m), makeOwned)
			swapped := g.image(swappedAccounts)
			cuts := 0
			for cut := true; cut; cuts++ {
				g.disk = swapped
				cut = g.cutsPower(layout(m), cuts+1, "^step")
				if cuts%4 < 2 { // Otherwise the old image comes back at once.
					equal(t, g.run(layout(m), "hook; "+listOwners), rightOwners)
				}
				g.disk = first
				equal(t, g.run(layout(m), "hook; "+listOwners), rightOwners)
			}
			if cuts < 20 {
				t.Errorf("the boothook took only %d steps", cuts)
			}
		})
	}
}

func TestSystemAccountThatAPackageMakesLaterIsThereFirst(t *testing.T) {
	g := newGuest(t)
	g.drive("db")
	l := layout(own("db", "/srv/db"))
	g.image("")
	g.boot(l, twoAccounts+"; account idle 103; "+makeOwned)
	g.image("account other 101")
	g.boot(l, listOwners+"; getent passwd b | cut -d : -f 3-; can id idle", rightOwners, "102:102::/var/lib/b:/bin/sh", "no")
}

func TestAccountsThatCloudInitMakes(t *testing.T) {
	g := newGuest(t)
	g.drive("db")
	l := layout(own("db", "/srv/db"))
	vendorData := func(l vendordata.Layout, user string) string {
		return "cat >/var/lib/cloud/instance/vendor-data.txt <<'THE_END'\n" + vendordata.Compose(l, user) + "THE_END"
	}
	g.image(vendorData(l, "#cloud-config"))
	equal(t, g.run(l, "hook; account a 1000; account b 1001; unit start; "+makeOwned))

	// With the same data of the user's they get the same ids, and no file is even read.
	g.image(vendorData(layout(), "#cloud-config"))
	equal(t, g.run(l, "hook; account a 1000; account b 1001; unit start; "+listOwners+"; can grep changed /var/lib/pve-operator-guest/log"), rightOwners, "no")

	g.image(vendorData(layout(), "#cloud-config\nusers: [new, b, a]"))
	equal(t, g.run(l, `hook; account new 1000; account b 1001; account a 1002; install -d -o new /srv/db/home; unit start; `+listOwners+"; stat -c %U home; can grep changed /var/lib/pve-operator-guest/log"), rightOwners, "new", "yes")

	// An account that is gone leaves its files to no other, and gets them back later.
	g.image("echo third >/var/lib/cloud/instance/user-data.txt")
	equal(t, g.run(l, "hook; account c 1002; unit start; stat -c %U /srv/db/a1; account a 1000; account b 1001; unit save; "+listOwners), "UNKNOWN", rightOwners)
}

func TestIDWithoutANameDoesNotMergeWithAnAccount(t *testing.T) {
	g := newGuest(t)
	g.drive("db")
	l := layout(own("db", "/srv/db"))
	first := g.image("account a 101")
	g.boot(l, "cd /srv/db; touch a plain other; chown a a; chown 102 plain; chown 999 other")
	g.image("account a 102")
	const ids = "cd /srv/db; stat -c %u a plain other | xargs"
	g.boot(l, ids, "102 2000000000 999")
	g.disk = first
	g.boot(l, ids, "101 102 999")
}

func TestRenamedAccountKeepsItsFiles(t *testing.T) {
	g := newGuest(t)
	g.drive("db")
	l := layout(own("db", "/srv/db"))
	g.image("account old 101; account b 102")
	g.boot(l, "sed -i s/^old/a/ /etc/passwd /etc/group; "+makeOwned)
	g.image(swappedAccounts)
	g.boot(l, listOwners, rightOwners)
}
