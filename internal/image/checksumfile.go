package image

import (
	"encoding/json"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxChecksumFileSize is the most of a checksum file that is worth reading.
const MaxChecksumFileSize = 4 << 20

var (
	checksumFileName = regexp.MustCompile(`(?i)(^|[._-])(sha(256|512)(sums?)?|checksums?|digests)(\.txt)?(\.asc)?$|\.json$|^aplinfo.*\.dat$`)
	sidecarSuffix    = regexp.MustCompile(`(?i)\.(sha(256|512)?(sums?)?|(check)?sums?|digests?|hash(es)?)(\.txt)?(\.asc)?$`)
	listPrefix       = regexp.MustCompile(`(?i)^(sha(256|512)?sums?|checksums?)\b`)
	// Other hashes have as many digits as SHA-256 or SHA-512.
	otherAlgorithmInName = regexp.MustCompile(`(?i)(^|[._-])(b[23]sums?|blake[23][bs]?|sha3|whirlpool)(sums?)?($|[._-])|\.b[23]$`)
	algorithmInName      = regexp.MustCompile(`(?i)(sha256|sha512)(sums?)?(\.txt)?(\.asc)?$`)

	taggedLine = regexp.MustCompile(`(?i)^SHA(?:2?-)?(256|512) ?\((.*)\) ?= ?(\S+)$`)
	plainLine  = regexp.MustCompile(`(?i)^\\?(?:(sha256|sha512):)?([0-9a-f]{32,})(?:\s+\*?(.*))?$`)
	// Gentoo and Flatcar name each algorithm in a comment above its lines.
	sectionLine = regexp.MustCompile(`(?i)^#\s*(\S+) HASH$`)
	stanzaLine  = regexp.MustCompile(`(?i)^(location|sha256sum|sha512sum):\s*(\S+)$`)
)

// IsChecksumFile reports whether a file name is one under which publishers
// ship checksums.
func IsChecksumFile(name string) bool { return checksumFileName.MatchString(name) }

// MayListChecksums reports whether a file's content has to tell if it lists checksums,
// since publishers name such files as they like. An image's ending rules that out.
func MayListChecksums(name string) bool {
	return !IsTemporary(name) && (IsChecksumFile(name) || Stem(name) == name || listPrefix.MatchString(name))
}

// ChecksumFile is a list of checksums, or the sidecar of one image.
type ChecksumFile struct {
	Name    string
	Entries []ChecksumEntry
}

// ChecksumEntry is one checksum in a ChecksumFile.
type ChecksumEntry struct {
	Checksum
	File string // without folders; empty if the entry names none
	Err  error  // why the entry holds no Checksum
}

// ParseChecksumFile reads the layouts of sha256sum and its BSD form, also
// within PGP armour, a bare hash, pveam's stanzas, and the JSON of Debian and
// of Fedora CoreOS. It passes over weaker hashes and all other text. It checks
// no signature.
func ParseChecksumFile(name string, data []byte) ChecksumFile {
	list := ChecksumFile{Name: name}
	// PowerShell's redirection writes UTF-16 with a byte order mark. These decoders never fail.
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data[:min(len(data), MaxChecksumFileSize)])
	text := strings.TrimSpace(string(data))
	if strings.ContainsRune(text, 0) && !IsChecksumFile(name) {
		return list // a disk or an archive, with a list somewhere inside
	}
	var tree any
	if json.Unmarshal([]byte(text), &tree) == nil && strings.HasPrefix(text, "{") {
		list.addJSON(tree)
	} else {
		list.addLines(text)
	}
	return list
}

// For returns the entries that cover the named file. A sidecar covers its
// image even if it calls it something else, as the one for a "latest" link
// does, unless that name has another ending and so other bytes.
func (f ChecksumFile) For(name string) []ChecksumEntry {
	var named, implied []ChecksumEntry
	sidecar := f.isSidecarOf(name)
	for _, entry := range f.Entries {
		switch {
		case entry.File == name:
			named = append(named, entry)
		case sidecar && (entry.File == "" || coversRenamed(entry.File, name)):
			implied = append(implied, entry)
		}
	}
	if len(named) > 0 {
		return named
	}
	return implied
}

func coversRenamed(listed, name string) bool {
	return strings.EqualFold(compressionSuffix.FindString(listed), compressionSuffix.FindString(name))
}

func (f ChecksumFile) isSidecarOf(name string) bool {
	return len(f.Name) > len(name) && strings.HasPrefix(f.Name, name) && sidecarSuffix.ReplaceAllString(f.Name, "") == name
}

func (f *ChecksumFile) add(file string, algorithm Algorithm, value string) {
	if file == "-" { // sha256sum's name for its standard input
		file = ""
	}
	entry := ChecksumEntry{File: file[strings.LastIndexAny(file, `/\`)+1:]}
	entry.Checksum, entry.Err = newChecksum(Algorithm(strings.ToLower(string(algorithm))), value)
	f.Entries = append(f.Entries, entry)
}

func (f *ChecksumFile) addLines(text string) {
	var stated Algorithm
	if m := algorithmInName.FindStringSubmatch(f.Name); m != nil {
		stated = Algorithm(m[1])
	}
	otherAlgorithm := stated == "" && otherAlgorithmInName.MatchString(f.Name)
	stanza := map[string]string{}
	for line := range strings.SplitSeq(text+"\n", "\n") {
		line = strings.TrimSpace(line)
		if line == "" {
			f.addStanza(stanza)
			clear(stanza)
		} else if m := taggedLine.FindStringSubmatch(line); m != nil {
			f.add(m[2], Algorithm("sha"+m[1]), m[3])
		} else if m := sectionLine.FindStringSubmatch(line); m != nil {
			otherAlgorithm = hexDigits[Algorithm(strings.ToLower(strings.ReplaceAll(m[1], "-", "")))] == 0
		} else if m := stanzaLine.FindStringSubmatch(line); m != nil {
			stanza[strings.ToLower(m[1])] = m[2]
		} else if m := plainLine.FindStringSubmatch(line); m != nil {
			switch digits := len(m[2]); {
			case m[1] != "":
				f.add(m[3], Algorithm(m[1]), m[2])
			case otherAlgorithm:
			case stated != "" || digits == hexDigits[SHA256] || digits == hexDigits[SHA512]:
				f.add(m[3], stated, m[2])
			}
		}
	}
}

func (f *ChecksumFile) addStanza(fields map[string]string) {
	for _, algorithm := range []Algorithm{SHA256, SHA512} {
		if sum := fields[string(algorithm)+"sum"]; sum != "" && fields["location"] != "" {
			f.add(fields["location"], algorithm, sum)
		}
	}
}

func (f *ChecksumFile) addJSON(tree any) {
	switch node := tree.(type) {
	case []any:
		for _, child := range node {
			f.addJSON(child)
		}
	case map[string]any:
		if location := textAt(node, "location"); location != "" {
			if sum := textAt(node, "sha256"); sum != "" {
				f.add(location, SHA256, sum)
			}
			if sum := textAt(node, "uncompressed-sha256"); sum != "" {
				f.add(Uncompressed(path.Base(location)), SHA256, sum)
			}
		}
		label, sum, _ := strings.Cut(textAt(node, "metadata", "annotations", "cloud.debian.org/digest"), ":")
		if ref := textAt(node, "data", "ref"); ref != "" && sum != "" {
			f.add(ref, Algorithm(label), sum)
		}
		for _, key := range slices.Sorted(maps.Keys(node)) {
			f.addJSON(node[key])
		}
	}
}

func textAt(tree any, keys ...string) string {
	for _, key := range keys {
		object, _ := tree.(map[string]any)
		tree = object[key]
	}
	text, _ := tree.(string)
	return text
}
