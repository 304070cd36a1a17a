// Package fields keeps the JSON that is stored, or sent to other programs, from
// changing unnoticed. Renaming a tag compiles, and loses what was stored under it.
package fields

import (
	"encoding"
	"encoding/json"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const listPath = "testdata/fields.txt"

var update = flag.Bool("update", false, "add new fields to "+listPath)

// Of returns a line for each field in T's JSON: its path from name, and its type.
func Of[T any](name string) []string { return walk(name, reflect.TypeFor[T](), nil) }

// Keep compares fields with the package's list of them, to which -update only adds.
func Keep(t *testing.T, fields ...[]string) {
	t.Helper()
	text, err := os.ReadFile(listPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	listed := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	gone, added := without(listed, slices.Concat(fields...)), without(slices.Concat(fields...), listed)
	for _, line := range gone {
		t.Errorf("%q is gone or has another type, and earlier releases wrote it; bring it back, or migrate it and take it off %s", line, listPath)
	}
	if len(added) > 0 && !*update {
		t.Fatalf("%s lacks %q; run this test with -update", listPath, added)
	}
	if len(added) > 0 {
		text := strings.Join(slices.Sorted(slices.Values(append(listed, added...))), "\n") + "\n"
		if err := errors.Join(os.MkdirAll(filepath.Dir(listPath), 0o755), os.WriteFile(listPath, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

// walk is given the structs that it is within, so that one which holds itself ends.
func walk(path string, t reflect.Type, within []reflect.Type) (lines []string) {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return walk(path, t.Elem(), within)
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()), kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && t != reflect.TypeFor[json.RawMessage]():
		return []string{path + " string"}
	case t.Implements(reflect.TypeFor[json.Marshaler]()), slices.Contains(within, t):
		return []string{path + " json"}
	case kind == reflect.Slice:
		return walk(path+"[]", t.Elem(), within)
	case kind == reflect.Map:
		return walk(path+".*", t.Elem(), within)
	case kind >= reflect.Int && kind <= reflect.Float64:
		return []string{path + " number"}
	case kind != reflect.Struct:
		return []string{path + " " + kind.String()}
	}
	within = append(slices.Clip(within), t)
	for field := range t.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case name == "" && field.Anonymous:
			lines = append(lines, walk(path, field.Type, within)...)
		case name == "-" || !field.IsExported():
		case name == "":
			lines = append(lines, walk(path+"."+field.Name, field.Type, within)...)
		default:
			lines = append(lines, walk(path+"."+name, field.Type, within)...)
		}
	}
	return lines
}
