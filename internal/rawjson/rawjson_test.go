package rawjson_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/rawjson"
)

func decode(t *testing.T, text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return value
}

func walk(t *testing.T, v rawjson.Value) any {
	switch {
	case v.IsList():
		list := []any{}
		for item := range v.Items() {
			list = append(list, walk(t, item))
		}
		return list
	case v.IsObject():
		object := map[string]any{}
		for name, value := range v.Members() {
			object[decode(t, []byte(`"`+string(name)+`"`)).(string)] = walk(t, value)
		}
		return object
	}
	return decode(t, v)
}

func FuzzWalkingGivesWhatDecodingDoes(f *testing.F) {
	for _, text := range []string{
		``, ` 1 `, `null`, `[]`, `{}`, `[[],{},[{}]]`, `[1,-2.5e3,true,null,""]`, `{"a":1}`, `{"a":1,"a":2}`, `{"a":`, `[1,]`, `{"a":1}x`,
		"{\n\"version\": 7,\r\n\t\"ids\" : {\n\"100\": { \"node\": \"pve1\" , \"version\": 3 } }\n}\n",
		`{"\"}":"\\","b":["]\"[",{"c":"\\\"{"}],"":"é\u00e9"}`,
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		v, err := rawjson.Parse(text)
		if (err == nil) != json.Valid(text) {
			t.Fatalf("%q: the error is %v", text, err)
		}
		if err != nil {
			return
		}
		if diff := cmp.Diff(decode(t, text), walk(t, v)); diff != "" {
			t.Errorf("%q (-decoded +walked):\n%s", text, diff)
		}
	})
}

func TestMemberLooksOnlyAtItsOwnObject(t *testing.T) {
	for text, want := range map[string]string{`{"x":{"a":1},"a":2}`: "2", `{"x":"a","y":1}`: "", `["a",1]`: "", `"a"`: ""} {
		v, err := rawjson.Parse([]byte(text))
		if got := v.Member("a"); err != nil || string(got) != want {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
}
