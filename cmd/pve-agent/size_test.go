package main

import "testing"

func TestSizesAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"0": "0", "50M": "50M", "50m": "50M", "50 MiB/s": "50M", "50MB": "50M", "1.5G": "1536M", "100B": "100B", "2t": "2T",
		"50": "refused", "-1G": "refused", "1,5G": "refused", "50Mbit": "refused", "": "refused", "9999999999T": "refused",
	} {
		var s size
		got := "refused"
		if s.Set(text) == nil {
			got = s.String()
		}
		if got != want {
			t.Errorf("%q is %s, want %s", text, got, want)
		}
	}
}
