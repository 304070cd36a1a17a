package pvetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/testkit/shared"
)

// api holds the endpoints by path, without the placeholders' names, and method.
type api map[string]map[string]endpoint

type endpoint struct {
	Parameters struct {
		Properties           properties
		AdditionalProperties *int
	}
	inPath []string
}

type properties map[string]*property

type property struct {
	Type                 string
	Optional             int
	Enum                 []string
	Minimum, Maximum     *float64
	MinLength, MaxLength int
	Pattern              string
	Requires             string
	Items                *property
	// Format is the name of a check, or the parts of a property string.
	Format          json.RawMessage
	DefaultKey      int `json:"default_key"`
	Alias, KeyAlias string

	parts   properties
	pattern *regexp.Regexp
}

var (
	apis        sync.Map // by file: func() (api, error)
	placeholder = regexp.MustCompile(`\{[^}]*\}`)
)

func loadAPI(tb testing.TB, release pvesim.Release) api {
	tb.Helper()
	name := "api-schema.json"
	if release == pvesim.Release8 {
		name = "api-schema-pve8.json"
	}
	path, ok := shared.Lookup(tb, "proxmox", name)
	if !ok {
		return nil
	}
	load, _ := apis.LoadOrStore(path, sync.OnceValues(func() (api, error) { return readAPI(path) }))
	loaded, err := load.(func() (api, error))()
	if err != nil {
		tb.Fatalf("read %s: %v", path, err)
	}
	return loaded
}

func readAPI(path string) (api, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file struct{ Paths api }
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	loaded := api{}
	for route, methods := range file.Paths {
		for method, e := range methods {
			if err := e.Parameters.Properties.prepare(); err != nil {
				return nil, fmt.Errorf("%s %s: %w", method, route, err)
			}
			for _, name := range placeholder.FindAllString(route, -1) {
				e.inPath = append(e.inPath, strings.Trim(name, "{}"))
			}
			methods[method] = e
		}
		loaded[placeholder.ReplaceAllString(route, "{}")] = methods
	}
	return loaded, nil
}

// fromPerl turns Perl's way to print a compiled pattern into Go's.
var fromPerl = strings.NewReplacer("(?^:", "(?:", "(?^i:", "(?i:")

func (ps properties) prepare() (err error) {
	for name, p := range ps {
		if p.Pattern != "" {
			if p.pattern, err = regexp.Compile("^(?:" + fromPerl.Replace(p.Pattern) + ")$"); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		if strings.HasPrefix(string(p.Format), "{") {
			if err := json.Unmarshal(p.Format, &p.parts); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			if err := p.parts.prepare(); err != nil {
				return err
			}
		}
	}
	return nil
}

// check accepts any request to a path that the schema does not list.
func (a api) check(request pvesim.Request) error {
	methods, listed := a[placeholder.ReplaceAllString(request.Route, "{}")]
	if !listed {
		return nil
	}
	e, ok := methods[request.Method]
	if !ok {
		return errors.New("there is no such method")
	}
	closed := e.Parameters.AdditionalProperties != nil && *e.Parameters.AdditionalProperties == 0
	return e.Parameters.Properties.check(request.Params, e.inPath, closed)
}

func (ps properties) check(values url.Values, given []string, closed bool) error {
	var problems []error
	complain := func(name string, err error) { problems = append(problems, fmt.Errorf("%s: %w", name, err)) }
	for name, p := range ps {
		if p.Optional == 0 && p.Alias == "" && !values.Has(name) && !slices.Contains(given, name) {
			complain(name, errors.New("it is required"))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		p := ps[name]
		if family := strings.TrimRight(name, "0123456789"); p == nil && family != name {
			p = ps[family+"[n]"]
		}
		switch {
		case p == nil && closed:
			complain(name, errors.New("it is unknown"))
		case p == nil:
		case p.Requires != "" && !values.Has(p.Requires):
			complain(name, errors.New("it needs "+p.Requires))
		case p.Type != "array" && len(values[name]) > 1:
			complain(name, errors.New("it is repeated"))
		default:
			for _, value := range values[name] {
				if err := p.check(value); err != nil {
					complain(name, err)
				}
			}
		}
	}
	return errors.Join(problems...)
}

var forms = map[string]*regexp.Regexp{
	"boolean": regexp.MustCompile(`^[01]$`),
	"integer": regexp.MustCompile(`^[+-]?\d+$`),
	"number":  regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`),
}

func (p *property) check(value string) error {
	if p.Items != nil {
		return p.Items.check(value)
	}
	form, length := forms[p.Type], utf8.RuneCountInString(value)
	number, _ := strconv.ParseFloat(value, 64) // only numbers have bounds
	switch {
	case form != nil && !form.MatchString(value):
		return fmt.Errorf("%q is no %s", value, p.Type)
	case p.Enum != nil && !slices.Contains(p.Enum, value):
		return fmt.Errorf("%q is none of %q", value, p.Enum)
	case form != nil && (p.Minimum != nil && number < *p.Minimum || p.Maximum != nil && number > *p.Maximum):
		return fmt.Errorf("%s is out of range", value)
	case length < p.MinLength || p.MaxLength > 0 && length > p.MaxLength:
		return fmt.Errorf("a length of %d is out of range", length)
	case p.pattern != nil && !p.pattern.MatchString(value):
		return fmt.Errorf("%q does not match %s", value, p.Pattern)
	case p.parts != nil:
		return p.parts.check(p.parts.split(value), nil, true)
	}
	return nil
}

var booleanWords = map[string]string{"on": "1", "yes": "1", "true": "1", "off": "0", "no": "0", "false": "0"}

// split takes a property string apart.
func (ps properties) split(text string) url.Values {
	values := url.Values{}
	for part := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(part) == "" {
			continue
		}
		key, value, hasKey := strings.Cut(part, "=")
		for name, p := range ps {
			if !hasKey && p.DefaultKey == 1 {
				key, value = name, part
			}
		}
		if p := ps[key]; p != nil && p.Alias != "" {
			if p.KeyAlias != "" {
				values.Add(p.KeyAlias, key)
			}
			key = p.Alias
		}
		if digit, ok := booleanWords[strings.ToLower(value)]; ok && ps[key] != nil && ps[key].Type == "boolean" {
			value = digit
		}
		values.Add(key, value)
	}
	return values
}
