package spec

import (
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\uFEFF"

// textError is a mistake in a file's encoding or syntax.
type textError struct {
	at      position
	message string
	// fatal marks a limit that ends all reading.
	fatal bool
}

// plainText returns a file as UTF-8 with LF line ends, however it was saved.
func plainText(text string) (string, *textError) {
	if strings.HasPrefix(text, "\xff\xfe\x00\x00") || strings.HasPrefix(text, "\x00\x00\xfe\xff") {
		return "", &textError{at: position{1, 1}, message: "the file is in UTF-32; save it as UTF-8"}
	}
	if high, ok := utf16HighByte(text); ok {
		if len(text)%2 != 0 {
			return "", &textError{at: position{1, 1}, message: "the file starts as UTF-16 but ends in half a character; save it as UTF-8"}
		}
		units := make([]uint16, len(text)/2)
		for i := range units {
			units[i] = uint16(text[2*i+high])<<8 | uint16(text[2*i+1-high])
		}
		text = string(utf16.Decode(units))
	}
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	// Files that were joined with cat have a mark at the start of each.
	text = strings.ReplaceAll(strings.TrimLeft(text, byteOrderMark), "\n"+byteOrderMark, "\n")
	text = strings.TrimSuffix(text, "\x1a") // the end-of-file mark of Windows' copy
	for offset, r := range text {
		if r == 0 || (r == utf8.RuneError && !strings.HasPrefix(text[offset:], string(utf8.RuneError))) {
			return "", &textError{at: newCursor(text).moveTo(offset), message: "this is not UTF-8 text; save the file as UTF-8"}
		}
	}
	return text, nil
}

// utf16HighByte tells UTF-16 by its mark, or by the zero beside an ASCII letter.
func utf16HighByte(text string) (index int, ok bool) {
	switch {
	case len(text) < 2:
		return 0, false
	case text[:2] == "\xff\xfe", text[0] != 0 && text[1] == 0:
		return 1, true
	case text[:2] == "\xfe\xff", text[0] == 0 && text[1] != 0:
		return 0, true
	}
	return 0, false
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
