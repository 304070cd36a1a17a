package cloudconfig

import (
	"slices"
	"strings"
	"testing"
)

// multipart joins parts, each with its headers, into a MIME message.
func multipart(parts ...string) string {
	return "Content-Type: multipart/mixed;\n boundary=\"==B==\"\nMIME-Version: 1.0\n\n--==B==\n" + strings.Join(parts, "\n--==B==\n") + "\n--==B==--\n"
}

const (
	header     = "#cloud-config\n"
	configPart = "Content-Type: text/cloud-config\n\n"
)

func TestDisablesVendorData(t *testing.T) {
	const off = "vendor_data: {enabled: false}"
	for text, want := range map[string]bool{
		header + off: true,
		"\uFEFF#Cloud-Config\r\nvendor_data:\r\n  enabled: No\r\n":          true,
		header + "vendor_data: {enabled: 'false'}":                          true,
		header + "vendor_data: {enabled: y}":                                true,
		header + "vendor_data: {enabled: }":                                 true,
		header + "vendor_data: true":                                        true,
		header + "vendor_data:":                                             true,
		header + "vendor_data: {disabled_handlers: [text/cloud-boothook]}":  true,
		header + "vendor_data: {disabled_handlers: text/cloud-boothook}":    true,
		header + "x: &x {enabled: off}\nvendor_data: {<<: *x}":              true,
		"## template: jinja\n" + header + "hostname: {{ v1.name }}\n" + off: true,
		multipart(configPart+off, configPart+"packages: [a]"):               true,

		"":                                       false,
		off:                                      false,
		header:                                   false,
		header + "# " + off:                      false,
		header + "vendor_data: {prefix: []}":     false,
		header + "vendor_data: {enabled: 'YES'}": false,
		header + "vendor_data: {disabled_handlers: [text/x-shellscript]}":    false,
		header + off + "\nvendor_data: {enabled: true}":                      false,
		multipart(configPart+off, configPart+"vendor_data: {enabled: true}"): false,
	} {
		if got := DisablesVendorData(text); got != want {
			t.Errorf("got %t for:\n%s", got, text)
		}
	}
}

func TestIsIgnition(t *testing.T) {
	for text, want := range map[string]bool{
		`{"ignition": {"version": "3.4.0"}}`: true,
		"\uFEFF{\r\n\t\"Ignition\":{\"version\":\"2.3.0\"},\r\n\t\"a\":\"\\/\\ud83d\\ude00\\\\/\"}": true,
		"variant: fcos\nversion: 1.5.0\n": true,

		"":                               false,
		`{"packages": ["ignition"]}`:     false,
		header + "ignition: {a: b}":      false,
		"#!/bin/sh\necho ignition":       false,
		"version: v1alpha1\nmachine: {}": false,
	} {
		if got := IsIgnition(text); got != want {
			t.Errorf("got %t for:\n%s", got, text)
		}
	}
}

func TestMountPoints(t *testing.T) {
	got := MountPoints(header + "mounts:\n- [sdc, /old]\n- [LABEL=www, /var/www, ext4]\n- [sdc]\n- [swap, null]\n- text\n- []\n- [sdd, /srv]\n")
	if want := []string{"LABEL=www", "/var/www", "sdd", "/srv"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
