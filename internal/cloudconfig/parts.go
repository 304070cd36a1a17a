package cloudconfig

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"mime/quotedprintable"
	"regexp"
	"strings"
)

const (
	// maxNesting bounds MIME messages, archives and templates inside each other.
	maxNesting = 8
	// maxUnpacked bounds the bytes that one snippet's compressed parts and templates come to,
	// and likewise one YAML text with its aliases expanded.
	maxUnpacked = 8 << 20
)

// Place is where something stands in a snippet.
type Place struct {
	// Snippet is "user" or "vendor".
	Snippet string
	// Line counts from 1. Inside an encoded part it is the line on which that part begins.
	Line    int
	encoded bool
}

func (p Place) below(lines int) Place {
	if !p.encoded {
		p.Line += lines
	}
	return p
}

func (p Place) inEncoding() Place {
	p.encoded = true
	return p
}

// String returns "line 4", or the like for a place that no editor shows.
func (p Place) String() string {
	if p.encoded {
		return fmt.Sprintf("in what begins on line %d", p.Line)
	}
	return fmt.Sprintf("line %d", p.Line)
}

// contentAt returns where the text of a scalar begins.
func (v *value) contentAt() Place {
	if v.block {
		return v.at.below(1)
	}
	return v.at.inEncoding()
}

// The content types that matter here.
const (
	typeConfig   = "text/cloud-config"
	typeArchive  = "text/cloud-config-archive"
	typePatch    = "text/cloud-config-jsonp"
	typeBoothook = "text/cloud-boothook"
	typeScript   = "text/x-shellscript"
	typePerBoot  = "text/x-shellscript-per-boot"
	typeTemplate = "text/jinja2"
)

// part is what cloud-init gives to one of its handlers.
type part struct {
	contentType string
	text        string
	at          Place
	// merges is true if the part may add to the keys of earlier ones, and not replace them.
	merges bool
}

// typeOf tells a content type by how the text begins, or returns fallback.
func typeOf(text, fallback string) string {
	text = strings.TrimSpace(text)
	for _, known := range [][2]string{
		{"#cloud-config-archive", typeArchive}, {"#cloud-config-jsonp", typePatch}, {"#cloud-config", typeConfig},
		{"#cloud-boothook", typeBoothook}, {"## template: jinja", typeTemplate}, {"#!", typeScript}, {"#include", "text/x-include-url"},
	} {
		if len(text) >= len(known[0]) && strings.EqualFold(text[:len(known[0])], known[0]) {
			return known[1]
		}
	}
	return fallback
}

func plainText(text string) string {
	return strings.ReplaceAll(strings.TrimLeft(text, "\uFEFF"), "\r\n", "\n")
}

// unpacker takes a snippet apart.
type unpacker struct {
	parts    []part
	unpacked int
	// exceeded is where a limit stopped the reading.
	exceeded *Place
}

func (u *unpacker) snippet(name, text string) {
	p := part{text: plainText(text), at: Place{Snippet: name, Line: 1}}
	if strings.Contains(strings.ToLower(p.text[:min(len(p.text), 4096)]), "mime-version:") {
		u.message(p, 0)
		return
	}
	p.contentType = typeOf(p.text, "")
	u.add(p, 0)
}

func (u *unpacker) exceeds(at Place, depth int) bool {
	if u.exceeded == nil && (depth > maxNesting || u.unpacked > maxUnpacked) {
		u.exceeded = &at
	}
	return u.exceeded != nil
}

func (u *unpacker) add(p part, depth int) {
	switch {
	case u.exceeds(p.at, depth):
	case p.contentType == typeArchive:
		u.archive(p, depth)
	case p.contentType == typeTemplate:
		u.template(p, depth)
	default:
		u.parts = append(u.parts, p)
	}
}

var (
	headerLine    = regexp.MustCompile(`^([!-9;-~]+:.*(\n[ \t].*)*|From .*)(\n|$)`)
	boundaryParam = regexp.MustCompile(`(?i);\s*boundary\s*=\s*(?:"([^"]*)"|([^;\s]+))`)
)

// message reads MIME as leniently as Python does. The mime package would refuse
// messages that cloud-init takes, such as one without its last boundary.
func (u *unpacker) message(p part, depth int) {
	if u.exceeds(p.at, depth) {
		return
	}
	headers, body := map[string]string{}, p.text
	for line := headerLine.FindString(body); line != ""; line = headerLine.FindString(body) {
		name, content, _ := strings.Cut(line, ":")
		if name = strings.ToLower(name); headers[name] == "" {
			headers[name] = strings.TrimSpace(content)
		}
		body = body[len(line):]
	}
	body = strings.TrimPrefix(body, "\n")
	p.at, p.text = p.at.below(strings.Count(p.text[:len(p.text)-len(body)], "\n")), body
	p.merges = headers["merge-type"]+headers["x-merge-type"] != ""
	declared, _, _ := strings.Cut(headers["content-type"], ";")
	p.contentType = strings.ToLower(strings.TrimSpace(declared))

	switch boundary := boundaryParam.FindStringSubmatch(headers["content-type"]); {
	case strings.HasPrefix(p.contentType, "multipart/") && boundary != nil:
		u.multipart(p, "--"+boundary[1]+boundary[2], depth)
	case p.contentType == "message/rfc822":
		u.message(p, depth+1)
	default:
		u.add(u.decode(p, headers["content-transfer-encoding"]), depth)
	}
}

func (u *unpacker) multipart(p part, boundary string, depth int) {
	lines, first := strings.SplitAfter(p.text, "\n"), -1
	for i, line := range append(lines, boundary+"--") {
		line = strings.TrimRight(line, " \t\n")
		if line != boundary && line != boundary+"--" {
			continue
		}
		if first >= 0 {
			u.message(part{text: strings.Join(lines[first:i], ""), at: p.at.below(first)}, depth+1)
		}
		if first = i + 1; line != boundary {
			return
		}
	}
}

// decode returns a MIME part as plain text, with the type that cloud-init goes by.
func (u *unpacker) decode(p part, transferEncoding string) part {
	switch strings.ToLower(transferEncoding) {
	case "base64":
		p.text, p.at = decodeBase64(p.text), p.at.inEncoding()
	case "quoted-printable":
		text, _ := io.ReadAll(quotedprintable.NewReader(strings.NewReader(p.text)))
		p.text, p.at = string(text), p.at.inEncoding()
	}
	if text, compressed := u.gunzip(p.text); compressed {
		p.text, p.contentType = text, ""
	}
	switch p.text = plainText(p.text); p.contentType {
	case "", "text/plain", "text/x-not-multipart", typeScript:
		p.contentType = typeOf(p.text, p.contentType)
	}
	return p
}

func decodeBase64(text string) string {
	data, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(text), ""), "="))
	return string(data)
}

func (u *unpacker) gunzip(data string) (text string, compressed bool) {
	reader, err := gzip.NewReader(strings.NewReader(data))
	if err != nil {
		return data, false
	}
	plain, _ := io.ReadAll(io.LimitReader(reader, int64(maxUnpacked-u.unpacked+1)))
	u.unpacked += len(plain)
	return string(plain), true
}

func (u *unpacker) archive(p part, depth int) {
	entries, err := readYAML(p.text, p.at)
	if err != nil {
		p.contentType = typeConfig // Whoever reads that meets the same mistake, and reports it.
		u.add(p, depth)
	}
	for _, entry := range entries.elements() {
		content := entry
		if entry.is(mapping) {
			content = entry.get("content")
		}
		if !content.is(str) {
			continue
		}
		inner := part{contentType: strings.ToLower(entry.get("type").String()), text: plainText(content.text), at: content.contentAt()}
		if inner.contentType == "" {
			inner.contentType = typeOf(inner.text, typeConfig)
		}
		inner.merges = entry.get("Merge-Type").truthy() || entry.get("X-Merge-Type").truthy()
		u.unpacked += len(inner.text)
		u.add(inner, depth+1)
	}
}
