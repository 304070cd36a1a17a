package display

import (
	"testing"
	"time"
)

func TestWords(t *testing.T) {
	for _, c := range [][2]string{
		{Escape("größe\t\x1b[0m\n\u202e"), `größe\t\x1b[0m\n\u202e`},
		{Escape("\x9b"), "\uFFFD"},
		{Shorten("größer", 4), "grö…"},
		{Bytes(0), ""},
		{Bytes(1023), "1023B"},
		{Bytes(20 << 30), "20G"},
		{Bytes(1<<63 - 1), "8E"},
		{Duration(-time.Second), "0s"},
		{Duration(61 * time.Second), "1m01s"},
		{Duration(49 * time.Hour), "2d01h"},
	} {
		if got, want := c[0], c[1]; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
