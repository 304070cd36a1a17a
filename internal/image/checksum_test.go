package image_test

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"testing"
	"unicode/utf16"

	"pve-operator/internal/image"
)

const name = "app-1.qcow2.xz"

func describe(content string) image.Info {
	long := sha512.Sum512([]byte(content))
	return image.Info{
		Digest: image.DigestOf(sha256.Sum256([]byte(content))), SHA512: hex.EncodeToString(long[:]),
		Format: image.FormatQCOW2, Compression: image.CompressionXZ,
	}
}

var file, otherFile = describe("image"), describe("other")

// fill puts file's checksums into a layout.
func fill(layout string) string {
	long, _ := hex.DecodeString(file.SHA512)
	return strings.NewReplacer(
		"$NAME", name, "$256", file.Digest.Hex(), "$UPPER", strings.ToUpper(file.Digest.Hex()), "$512", file.SHA512,
		"$BASE64", base64.RawStdEncoding.EncodeToString(long), "$OTHER", otherFile.Digest.Hex(),
	).Replace(layout)
}

var layouts = []struct{ publisher, file, text string }{
	{"Ubuntu", "SHA256SUMS", "$OTHER *b.img\n$256 *$NAME\n"},
	{"Debian", "SHA512SUMS", "$512  $NAME\n"},
	{"Debian's JSON", "app-1.json", `{"items": [{"data": {"ref": "daily/$NAME"},` + "\n" + `"metadata": {"annotations": {"cloud.debian.org/digest": "sha512:$BASE64"}}}]}`},
	{"Alma", "CHECKSUM", "$256  $NAME"},
	{"Rocky", "$NAME.CHECKSUM", "# $NAME: 5 bytes\nSHA256 ($NAME) = $256\n"},
	{"Fedora", "Fedora-Cloud-41-1.4-x86_64-CHECKSUM", "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\nSHA256 ($NAME) = $256\n-----BEGIN PGP SIGNATURE-----\n\niQIz\n"},
	{"CoreOS", "stable.json", `{"formats": {"qcow2.xz": {"disk": {"location": "https://example.com/b/$NAME", "sha256": "$256", "uncompressed-sha256": "$OTHER"}}}}`},
	{"Flatcar", "$NAME.DIGESTS", "# MD5 HASH\n" + strings.Repeat("a", 32) + "  $NAME\n# SHA1 HASH\n" + strings.Repeat("b", 40) + "  $NAME\n# SHA512 HASH\n$512  $NAME\n"},
	{"Gentoo", "$NAME.DIGESTS", "# BLAKE2B HASH\n" + otherFile.SHA512 + "  $NAME\n# SHA512 HASH\n$512  $NAME\n"},
	{"FreeBSD", "CHECKSUM.SHA512-FreeBSD-15.0-RELEASE-amd64", "SHA512 ($NAME) = $512\n"},
	{"a second wget", "SHA256SUMS.1", "$256  $NAME\n"},
	{"release notes", "notes.txt", "Checksums:\n\n$256  $NAME\n"},
	{"a short ending", "$NAME.sha", "$256\n"},
	{"Talos", "sha256sum.txt", "$256  _out/$NAME\n"},
	{"Alpine", "$NAME.sha512", "$512\n"},
	{"NixOS", "$NAME.sha256", "$256  app-1.0.1234.qcow2.xz\n"},
	{"openSUSE", "$NAME.sha256", "$256 $NAME\n"},
	{"pveam", "aplinfo.dat", "Package: b\nLocation: system/b.tar.zst\nsha512sum: " + otherFile.SHA512 + "\n\nPackage: app\nLocation: system/$NAME\nmd5sum: 00\nsha512sum: $512\n"},
	{"OpenSSL", "$NAME.sha256", "SHA2-256($NAME)= $256\n"},
	{"a pipe into sha256sum", "$NAME.sha256", "$UPPER  -\n"},
}

var savings = map[string]func(string) string{
	"clean": func(text string) string { return text },
	"CRLF":  func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
	"BOM":   func(text string) string { return "\ufeff" + text },
	"UTF-16": func(text string) string {
		data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
		return string(data)
	},
	"UTF-16BE": func(text string) string {
		data, _ := binary.Append(nil, binary.BigEndian, utf16.Encode([]rune("\ufeff"+text)))
		return string(data)
	},
}

func list(fileName, text string) image.ChecksumFile {
	return image.ParseChecksumFile(fill(fileName), []byte(fill(text)))
}

func TestEveryPublishersLayoutVerifies(t *testing.T) {
	for _, layout := range layouts {
		for how, save := range savings {
			lists := []image.ChecksumFile{image.ParseChecksumFile(fill(layout.file), []byte(save(fill(layout.text))))}
			good, bad := image.Verify(name, file, lists), image.Verify(name, otherFile, lists)
			if !image.MayListChecksums(lists[0].Name) || good.State != image.Verified || bad.State != image.Mismatch {
				t.Errorf("%s, %s: the right bytes are %+v, and others %+v", layout.publisher, how, good, bad)
			}
			if got := image.Verify("unlisted.qcow2", file, lists); got.State != image.Unverified {
				t.Errorf("%s, %s: an unlisted file is %+v", layout.publisher, how, got)
			}
		}
	}
}

func TestAChecksumOfTheArchiveSaysNothingOfItsContent(t *testing.T) {
	unpacked := otherFile
	unpacked.Compression = ""
	for fileName, lists := range map[string][]image.ChecksumFile{
		"app-1.qcow2": {list("SHA256SUMS", "$256  $NAME"), list("app-1.qcow2.sha256", "$256  $NAME")},
		name:          {list("SHA256SUMS", "$256  $NAME")},
	} {
		if got := image.Verify(fileName, unpacked, lists); got.State != image.Unverified {
			t.Errorf("%s is %+v", fileName, got)
		}
	}
}

func TestOtherHashesOfTheSameLengthAreNotTakenForSHA2(t *testing.T) {
	for _, other := range []image.ChecksumFile{
		list("b2sums.txt", "$512  $NAME"), list("B3SUMS", "$256  $NAME"), list("SHA3-256SUMS", "$256  $NAME"), list("$NAME.blake2b", "$512  $NAME"),
		list("$NAME.DIGESTS", "# BLAKE2B HASH\n$512  $NAME"), list("CHECKSUM", "BLAKE2b ($NAME) = $512"), list("backup.bin", "\x00\n$256  $NAME"),
	} {
		if len(other.Entries) > 0 {
			t.Errorf("%s lists %v", other.Name, other.Entries)
		}
	}
}

func TestASidecarWorksBesideAnotherPublishersList(t *testing.T) {
	lists := []image.ChecksumFile{list("CHECKSUM", "$OTHER  $NAME"), list("$NAME.CHECKSUM", "SHA256 ($NAME) = $256")}
	if got := image.Verify(name, file, lists); got.State != image.Verified || got.Source != name+".CHECKSUM" {
		t.Errorf("got %+v", got)
	}
}

func TestAMislabelledHashGetsALengthError(t *testing.T) {
	const want = "a sha512 checksum has 128 hex digits, but this one has 64"
	if _, err := image.ParseChecksum(fill("sha512:$256")); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("as a literal: %v", err)
	}
	got := image.Verify(name, file, []image.ChecksumFile{list("$NAME.sha512", "$256  $NAME")})
	if got.State != image.Mismatch || !strings.Contains(got.Message, want) {
		t.Errorf("in a file: %+v", got)
	}
}

func TestParseChecksum(t *testing.T) {
	for text, valid := range map[string]bool{
		"sha256:$256": true, " SHA256: $UPPER\n": true, "$256": true, "$512": true, "sha512:$BASE64": true, "sha512:$BASE64==": true,
		"": false, "sha256:": false, "md5:$256": false, "sha256:$256ff": false, "sha256:$BASE64": false, "sha256:$256 $256": false,
	} {
		sum, err := image.ParseChecksum(fill(text))
		if (err == nil) != valid || sum.Matches(file) != valid || sum.Matches(otherFile) {
			t.Errorf("ParseChecksum(%q) = %v, %v", text, sum, err)
		}
	}
}

func FuzzChecksumFile(f *testing.F) {
	for _, layout := range layouts {
		f.Add(fill(layout.file), []byte(fill(layout.text)))
	}
	f.Fuzz(func(t *testing.T, fileName string, data []byte) {
		parsed := image.ParseChecksumFile(fileName, data)
		for _, entry := range parsed.Entries {
			if again, err := image.ParseChecksum(entry.String()); entry.Err == nil && (err != nil || again != entry.Checksum) {
				t.Errorf("%v does not read back: %v", entry, err)
			}
			if strings.ContainsAny(entry.File, `/\`) {
				t.Errorf("%q is a path", entry.File)
			}
		}
		if got := image.Verify(name, image.Info{}, []image.ChecksumFile{parsed}); got.State == image.Verified {
			t.Error("a file with no hash is verified")
		}
	})
}
