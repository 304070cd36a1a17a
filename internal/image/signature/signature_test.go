package signature_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"pve-operator/internal/image/signature"
	"pve-operator/internal/image/signature/gpgtest"
)

var list = []byte(strings.Repeat("a", 64) + " *app.img\n")

func crlf(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")) }

func parse(t *testing.T, data ...[]byte) *signature.Keys {
	t.Helper()
	keys, err := signature.ParseKeys(slices.Concat(data...))
	if err != nil {
		t.Fatal(err)
	}
	return keys
}

func TestKeysAreReadHoweverTheyWereSaved(t *testing.T) {
	key, other := gpgtest.New(t, "publisher"), gpgtest.New(t, "other")
	public, signed := key.Public(), key.Sign(list)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(crlf(public))
	if err != nil {
		t.Fatal(err)
	}
	for name, data := range map[string][]byte{
		"binary":          key.GPG(nil, "--export"),
		"BOM and CRLF":    slices.Concat([]byte("\uFEFF"), crlf(public)),
		"UTF-16":          utf16,
		"no last newline": bytes.TrimSpace(public),
		"among text":      slices.Concat(key.GPG(nil, "--list-keys"), public, []byte("Thanks\n")),
		"with a comment":  key.GPG(nil, "--export", "--armor", "--comment=hello"),
		"indented":        bytes.ReplaceAll(public, []byte("\n"), []byte("\n  ")),
	} {
		if keys, err := signature.ParseKeys(data); err != nil || keys.Armored() != parse(t, public).Armored() {
			t.Errorf("%s: got %v, %v", name, keys, err)
		}
	}
	for name, keys := range map[string]*signature.Keys{
		"two blocks":         parse(t, other.Public(), public),
		"joined with marks":  parse(t, []byte("\uFEFF"), bytes.TrimSpace(other.Public()), []byte("\uFEFF"), public),
		"two binary keys":    parse(t, other.GPG(nil, "--export"), key.GPG(nil, "--export")),
		"as they are stored": parse(t, []byte(parse(t, other.Public(), public).Armored())),
	} {
		_, by, fault := keys.Verify(list, signed)
		if userID, ok := keys.Accept(by); fault != nil || by.Key != key.Fingerprint || !ok || userID != key.UserID {
			t.Errorf("%s: got %v by %q, and %+v", name, by, userID, fault)
		}
	}
}

func TestWhatIsNoPublicKeyIsRefused(t *testing.T) {
	key := gpgtest.New(t, "publisher")
	public, secret := key.Public(), key.GPG(nil, "--export-secret-keys", "--armor")
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"private":             {secret, "private key"},
		"private, binary":     {key.GPG(nil, "--export-secret-keys"), "private key"},
		"private, cut short":  {secret[:200], "private key"},
		"private, second":     {slices.Concat(key.GPG(nil, "--export"), key.GPG(nil, "--export-secret-keys")), "private key"},
		"private, relabelled": {bytes.ReplaceAll(secret, []byte("PRIVATE"), []byte("PUBLIC")), "private key"},
		"empty":               {nil, "not a whole"},
		"cut short":           {public[:200], "not a whole"},
		"a signature":         {key.Sign(list, "--armor"), "not a whole"},
		"a web page":          {[]byte("<html>404</html>"), "not a whole"},
		"too large":           {bytes.Repeat(public, 1000), "256 KiB"},
	} {
		if _, err := signature.ParseKeys(c.data); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestOnlyAGoodSignatureCounts(t *testing.T) {
	key, rsa := gpgtest.New(t, "publisher"), gpgtest.NewKey(t, "rsa", "rsa2048", "sign", "never")
	expired, revoked := gpgtest.NewKey(t, "expired", "ed25519", "sign", "1w"), gpgtest.New(t, "revoked")
	parent := gpgtest.NewKey(t, "parent", "ed25519", "cert", "never")
	parent.AddSubkey("never")
	byRevoked, beforeRevocation, bySubkey, withSubkey := revoked.Sign(list), revoked.Public(), parent.Sign(list), parent.Public()
	revoked.Revoke()
	parent.RevokeSubkey()
	public, inline, extra := key.Public(), key.ClearSign(list), []byte(strings.Repeat("b", 64)+" *evil.img\n")

	for name, c := range map[string]struct {
		keys, list, detached []byte
		fault                string
	}{
		"binary":                 {public, list, key.Sign(list), ""},
		"armour":                 {public, list, crlf(key.Sign(list, "--armor")), ""},
		"RSA":                    {rsa.Public(), list, rsa.Sign(list), ""},
		"subkey":                 {withSubkey, list, bySubkey, ""},
		"inline":                 {public, inline, nil, ""},
		"inline, from Windows":   {public, slices.Concat([]byte("\uFEFF"), crlf(inline)), nil, ""},
		"inline, among lines":    {public, slices.Concat(extra, inline, extra), nil, ""},
		"old and new key":        {slices.Concat(expired.Public(), public), list, slices.Concat(expired.Sign(list), rsa.Sign(list), key.Sign(list)), ""},
		"edited":                 {public, slices.Concat(list, extra), key.Sign(list), "bad signature"},
		"inline, edited":         {public, bytes.Replace(inline, []byte("aaaa"), []byte("bbbb"), 1), nil, "bad signature"},
		"inline, line in header": {public, bytes.Replace(inline, []byte("Hash:"), slices.Concat(extra, []byte("Hash:")), 1), nil, "damaged"},
		"inline, cut short":      {public, inline[:len(inline)-60], nil, "damaged"},
		"a web page":             {public, list, []byte("<html>404</html>"), "damaged"},
		"another key":            {public, list, rsa.Sign(list), "another key, " + rsa.Fingerprint},
		"expired signature":      {public, list, key.Sign(list, "--default-sig-expire=1d"), "has expired"},
		"future signature":       {public, list, key.Sign(list, "--faked-system-time=20990101T000000!"), "still to come"},
		"expired key":            {expired.Public(), list, expired.Sign(list), "expired key, " + expired.Fingerprint},
		"revoked key":            {revoked.Public(), list, byRevoked, "revoked key"},
		"revoked, and as it was": {slices.Concat(beforeRevocation, revoked.Public()), list, byRevoked, "revoked key"},
		"revoked subkey":         {parent.Public(), list, bySubkey, "revoked key"},
		"SHA-1":                  {rsa.Public(), list, rsa.Sign(list, "--digest-algo=SHA1"), "SHA-1"},
	} {
		switch signed, _, fault := parse(t, c.keys).Verify(c.list, c.detached); {
		case c.fault == "" && (fault != nil || !bytes.Equal(bytes.TrimSpace(signed), bytes.TrimSpace(list))):
			t.Errorf("%s: got %q, and %+v", name, signed, fault)
		case c.fault != "" && (fault == nil || signed != nil || !strings.Contains(fault.Cause, c.fault) || fault.Next == ""):
			t.Errorf("%s: got %q, and %+v; want %q", name, signed, fault, c.fault)
		}
	}
}
