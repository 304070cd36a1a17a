// Package rawjson walks JSON where it lies, with no copy and no reflection. It
// is for the lists that name every guest of a cluster, and are read all day.
// On those, gjson and jsonparser take more instructions, and gjson copies the text.
package rawjson

import (
	"bytes"
	"encoding/json"
	"iter"
)

// Value is the text of one valid value, with no space around it. Get the first
// from Parse. Nil stands for one that is absent.
type Value []byte

// Parse checks all of text, so that walking it cannot fail.
func Parse(text []byte) (Value, error) {
	if !json.Valid(text) {
		return nil, json.Unmarshal(text, new(json.RawMessage)) // It says what is wrong.
	}
	return bytes.TrimSpace(text), nil
}

// IsObject reports whether v is an object.
func (v Value) IsObject() bool { return len(v) > 0 && v[0] == '{' }

// IsList reports whether v is a list.
func (v Value) IsList() bool { return len(v) > 0 && v[0] == '[' }

// Items yields the values of a list, and nothing for any other value.
func (v Value) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if !v.IsList() {
			return
		}
		for item, rest := cut(v[1:]); item != nil && yield(item); {
			item, rest = cut(rest)
		}
	}
}

// Members yields the names and values of an object, and nothing for any other
// value. A name comes without its quotes, but with any escapes as they are.
func (v Value) Members() iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		if !v.IsObject() {
			return
		}
		for name, rest := cut(v[1:]); name != nil; name, rest = cut(rest) {
			var value Value
			if value, rest = cut(rest); !yield(name[1:len(name)-1], value) {
				return
			}
		}
	}
}

// Member returns the first value of that name in an object, or nil.
func (v Value) Member(name string) Value {
	for other, value := range v.Members() {
		if string(other) == name {
			return value
		}
	}
	return nil
}

// cut takes the next value from inside a list or object, or nil at its end.
func cut(text []byte) (value Value, rest []byte) {
	for isFiller(text[0]) {
		text = text[1:]
	}
	end := 0
	switch text[0] {
	case ']', '}':
		return nil, nil
	case '"':
		end = endOfString(text, 0)
	case '[', '{':
		end = endOfBrackets(text)
	default:
		for !isFiller(text[end]) && text[end] != ']' && text[end] != '}' {
			end++
		}
	}
	return text[:end:end], text[end:]
}

// isFiller counts on valid JSON, which has no control character but white space.
func isFiller(b byte) bool { return b <= ' ' || b == ',' || b == ':' }

func endOfString(text []byte, start int) int {
	i := start + 1
	for ; text[i] != '"'; i++ {
		if text[i] == '\\' {
			i++
		}
	}
	return i + 1
}

func endOfBrackets(text []byte) int {
	for i, depth := 0, 0; ; i++ {
		switch text[i] {
		case '"':
			i = endOfString(text, i) - 1
		case '[', '{':
			depth++
		case ']', '}':
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
}
