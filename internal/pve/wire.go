package pve

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Perl picks the JSON type of each value, so the same field may come as text
// one time and as a number the next. These types read either.
type (
	text   string
	number int64
	flag   bool
)

func (t *text) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		if inner := data[1 : len(data)-1]; !bytes.ContainsRune(inner, '\\') && utf8.Valid(inner) {
			*t = text(inner) // A second decoder for each field would double the cost of a list.
			return nil
		}
		return json.Unmarshal(data, (*string)(t))
	case 'n':
		*t = ""
	case 'f', 't':
		*t = text(bit(data[0] == 't'))
	default:
		*t = text(data)
	}
	return nil
}

func (n *number) UnmarshalJSON(data []byte) error {
	if whole, err := strconv.ParseInt(string(data), 10, 64); err == nil {
		*n = number(whole) // Most are plain, and need no text made of them.
		return nil
	}
	var t text
	if err := t.UnmarshalJSON(data); err != nil || t == "" {
		return err
	}
	if whole, err := strconv.ParseInt(string(t), 10, 64); err == nil {
		*n = number(whole)
		return nil
	}
	fraction, err := strconv.ParseFloat(string(t), 64)
	if err != nil {
		return fmt.Errorf("%s is not a number", data)
	}
	*n = number(fraction)
	return nil
}

func (f *flag) UnmarshalJSON(data []byte) error {
	var n number
	err := n.UnmarshalJSON(data)
	*f = n != 0
	return err
}

// time reads seconds since 1970, where 0 stands for never.
func (n number) time() time.Time {
	if n == 0 {
		return time.Time{}
	}
	return time.Unix(int64(n), 0)
}

func (t text) list() []string {
	return strings.FieldsFunc(string(t), func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
}

// form builds parameters from names and values, and leaves out empty values.
func form(pairs ...string) url.Values {
	values := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			values.Set(pairs[i], pairs[i+1])
		}
	}
	return values
}

func bit(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

// ifSet gives a form value that is left out when off.
func ifSet(on bool) string {
	if on {
		return "1"
	}
	return ""
}

// ifPositive gives a form value that is left out when zero.
func ifPositive(n int) string {
	if n > 0 {
		return strconv.Itoa(n)
	}
	return ""
}

// seconds rounds up, so that a short timeout does not become none.
func seconds(d time.Duration) string {
	return ifPositive(int((d + time.Second - 1) / time.Second))
}

func commas(items []string) string { return strings.Join(items, ",") }

func convert[From, To any](rows []From, one func(From) To) []To {
	var out []To
	for _, row := range rows {
		out = append(out, one(row))
	}
	return out
}
