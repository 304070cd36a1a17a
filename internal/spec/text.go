package spec

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const byteOrderMark = "\uFEFF"

// textError is a mistake in a file's encoding or syntax.
type textError struct {
	at      position
	message string
	// fatal marks a limit that ends all reading.
	fatal bool
}

// plainText returns a file as UTF-8 with LF line ends. Only a byte order mark
// makes it UTF-16.
func plainText(text string) (string, *textError) {
	if strings.HasPrefix(text, "\xff\xfe\x00\x00") || strings.HasPrefix(text, "\x00\x00\xfe\xff") {
		return "", &textError{at: position{1, 1}, message: "the file is in UTF-32; save it as UTF-8"}
	}
	if len(text)%2 != 0 && (strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff")) {
		return "", &textError{at: position{1, 1}, message: "the file starts as UTF-16 but ends in half a character; save it as UTF-8"}
	}
	text, _, _ = transform.String(unicode.BOMOverride(transform.Nop), text) // These decoders never fail.
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	// Files that were joined with cat have a mark at the start of each.
	text = strings.ReplaceAll(strings.TrimLeft(text, byteOrderMark), "\n"+byteOrderMark, "\n")
	text = strings.TrimSuffix(text, "\x1a") // the end-of-file mark of Windows' copy
	if offset := strings.IndexByte(text, 0); offset >= 0 {
		return "", &textError{at: newCursor(text).moveTo(offset), message: "this is a zero byte, so the file is binary, or UTF-16 without a byte order mark; save it as UTF-8"}
	}
	for offset, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[offset:], string(utf8.RuneError)) {
			return "", &textError{at: newCursor(text).moveTo(offset), message: "this is not UTF-8 text; save the file as UTF-8"}
		}
	}
	return text, nil
}

// cursor turns rising offsets into positions, in one pass over the text.
type cursor struct {
	text   string
	offset int
	at     position
}

func newCursor(text string) *cursor { return &cursor{text: text, at: position{1, 1}} }

func (c *cursor) moveTo(offset int) position {
	for ; c.offset < min(offset, len(c.text)); c.offset++ {
		switch b := c.text[c.offset]; {
		case b == '\n':
			c.at = position{c.at.line + 1, 1}
		case utf8.RuneStart(b):
			c.at.column++
		}
	}
	return c.at
}
