package pvetest

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"pve-operator/internal/pve"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/testkit/shared"
)

func TestTheSchemaRefusesWhatProxmoxWould(t *testing.T) {
	shared.Path(t, "proxmox", "api-schema.json")
	const config, create = "PUT /nodes/{node}/qemu/{vmid}/config", "POST /nodes/{node}/qemu"
	for _, test := range []struct {
		release           pvesim.Release
		call, query, want string
	}{
		{pvesim.Release9, config, "cores=2&net0=virtio=BC:24:11:00:00:01,firewall=on&scsi30=data:1,discard=on", ""},
		{pvesim.Release9, config, "memroy=1", "memroy: it is unknown"},
		{pvesim.Release9, config, "onboot=true", "no boolean"},
		{pvesim.Release9, config, "cores=0", "out of range"},
		{pvesim.Release9, config, "cores=1&cores=2", "repeated"},
		{pvesim.Release9, config, "bios=efi", "none of"},
		{pvesim.Release9, config, "vmgenid=x", "does not match"},
		{pvesim.Release9, config, "net0=bridge=vmbr0", "model: it is required"},
		{pvesim.Release9, config, "scsi0=data:1,colour=red", "colour: it is unknown"},
		{pvesim.Release9, create, "", "vmid: it is required"},
		{pvesim.Release9, create, "vmid=100&force=1", "it needs archive"},
		{pvesim.Release9, create, "vmid=100&ha-managed=1", ""},
		{pvesim.Release8, create, "vmid=100&ha-managed=1", "ha-managed: it is unknown"},
		{pvesim.Release9, "DELETE /version", "", "no such method"},
		{pvesim.Release9, "GET /not/listed", "any=thing", ""},
	} {
		method, route, _ := strings.Cut(test.call, " ")
		params, _ := url.ParseQuery(test.query)
		err := loadAPI(t, test.release).check(pvesim.Request{Method: method, Route: route, Params: params})
		if (err == nil) != (test.want == "") || !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%s %s on %s: got %v, want %q", test.call, test.query, test.release, err, test.want)
		}
	}
}

type listener struct {
	testing.TB
	complaints []string
}

func (l *listener) Errorf(format string, args ...any) {
	l.complaints = append(l.complaints, fmt.Sprintf(format, args...))
}

func TestABadRequestFailsTheTest(t *testing.T) {
	shared.Path(t, "proxmox", "api-schema.json")
	heard := &listener{TB: t}
	cluster := Start(heard, pvesim.Options{})
	vm := pve.Address{Node: "pve1", Type: "qemu", VMID: 100}
	_ = cluster.Client.AddToHA(t.Context(), vm, pve.HAResource{State: "asleep"})
	cluster.AllowInvalid()
	_ = cluster.Client.AddToHA(t.Context(), vm, pve.HAResource{State: "dozing"})
	if len(heard.complaints) != 1 || !strings.Contains(heard.complaints[0], "asleep") {
		t.Errorf("got %q", heard.complaints)
	}
}
