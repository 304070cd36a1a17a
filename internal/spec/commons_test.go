package spec_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pve-operator/internal/spec"
)

func TestDocumentsShareWhatIsEqualAndNothingElse(t *testing.T) {
	configs := []string{
		"cores: 2, scsi0: {image: os, storage: data, size: 4G}",
		"cores: 2, scsi0: {image: os, storage: data, size: 4G}",
		"cores: 3, scsi0: {image: os, storage: data, size: 5G}",
		"sockets: 2, scsi1: {image: os, storage: data, size: 4G}",
		"net0: 'virtio,bridge=a', scsi0: {image: other, storage: data, size: 4G}",
		"net0: 'virtio,bridge=b', scsi0: {image: os, storage: fast, size: 4G}",
		"net0: 'virtio,bridge=a,tag=2', scsi0: {image: os, storage: data, size: 4G, ssd: true}",
		"scsi0: {storage: data, size: 4G}",
		"scsi0: {name: a, storage: data, size: 4G}",
		"scsi0: {volume: 'data:vm-100-disk-0'}",
		"scsi0: {volume: 'data:vm-100-disk-1'}",
	}
	read := func(texts ...string) []*spec.Document {
		documents, problems := spec.Parse(spec.Source{Text: strings.Join(texts, "\n---\n")})
		if len(problems) > 0 {
			t.Fatal(problems)
		}
		return documents
	}
	var texts []string
	for i, config := range configs {
		texts = append(texts, fmt.Sprintf("{kind: VM, name: web-%d, node: pve1, config: {%s}}", i, config))
	}
	together := read(texts...)
	for i, text := range texts {
		if got, want := string(together[i].JSON()), string(read(text)[0].JSON()); got != want {
			t.Errorf("among others it reads as %s, and alone as %s", got, want)
		}
	}
	a, b := together[0].Guest, together[1].Guest
	place := func(m any) uintptr { return reflect.ValueOf(m).Pointer() }
	if place(a.Volumes) != place(b.Volumes) || place(a.Settings["cores"]) != place(b.Settings["cores"]) {
		t.Error("two guests that say the same hold it twice")
	}
}
