package host

import (
	"slices"
	"testing"
	"testing/fstest"
)

func TestIdentity(t *testing.T) {
	sys := fstest.MapFS{
		"class/dmi/id/product_uuid": {Data: []byte("5C0FFEE0-0000-4000-8000-00000000000A\n")},
		"class/net/lo/address":      {Data: []byte("00:00:00:00:00:00\n")},
		"class/net/eth0/address":    {Data: []byte("bc:24:11:00:00:0a\n")},
		"class/net/br0/address":     {Data: []byte("bc:24:11:00:00:0a\n")},
		"class/net/wg0/address":     {Data: []byte("\n")},
	}
	want := []string{"BC:24:11:00:00:0A"}
	if uuid, macs := identity(sys); uuid != "5c0ffee0-0000-4000-8000-00000000000a" || !slices.Equal(macs, want) {
		t.Errorf("got %q and %q", uuid, macs)
	}
	delete(sys, "class/dmi/id/product_uuid")
	if uuid, macs := identity(sys); uuid != "" || !slices.Equal(macs, want) {
		t.Errorf("with no readable UUID, got %q and %q", uuid, macs)
	}
}
