package access

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nkeys"

	"pve-operator/api"
)

// The text is what version 1 writes. Every later release must open it.
const listOfVersion1 = `{"version": 1, "credentials": [
	{"name": "pve1", "role": "agent", "publicKey": "KEY", "created": "1999-01-01T00:00:00Z"}
]}`

func folderWith(t *testing.T, text string) Folder {
	t.Helper()
	f := Folder(t.TempDir())
	if err := os.WriteFile(f.path(listName), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return f
}

func TestAListOfVersion1Opens(t *testing.T) {
	pair, err := nkeys.CreateUser()
	if err != nil {
		t.Fatal(err)
	}
	key, err := pair.PublicKey()
	if err != nil {
		t.Fatal(err)
	}
	list, err := folderWith(t, strings.Replace(listOfVersion1, "KEY", key, 1)).List()
	want := api.Credential{Name: "pve1", Role: "agent", PublicKey: key, Created: time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)}
	if err != nil || len(list) != 1 || !list[0].Equal(want) {
		t.Errorf("got %+v, %v", list, err)
	}
}

func TestAListOfALaterReleaseIsRefusedAndLeftAsItIs(t *testing.T) {
	const text = `{"version": 3, "credentials": {"pve1": {}}}`
	f := folderWith(t, text)
	err := f.Edit(func(List) (List, error) { return List{{Name: "new"}}, nil })
	if err == nil || !strings.Contains(err.Error(), "a later release") {
		t.Errorf("got %v", err)
	}
	if after, err := os.ReadFile(f.path(listName)); err != nil || string(after) != text {
		t.Errorf("the file holds %q: %v", after, err)
	}
}
