package pvesim

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// parse reads a property string whose parts the schema describes.
func (s schema) parse(value string) (params, error) { return s.parseNamed("", value, Release9) }

// read is parse for a stored value. It gives what it can of a broken one.
func (s schema) read(value string) params {
	parts, _ := s.split(value)
	return parts
}

func (s schema) parseNamed(name, value string, release Release) (params, error) {
	parts, err := s.split(value)
	if err != nil {
		return nil, err
	}
	problems := s.check(parts, release)
	if len(problems) == 0 {
		return parts, nil
	}
	if name != "" {
		name += "."
	}
	var lines strings.Builder
	for _, key := range slices.Sorted(maps.Keys(problems)) {
		lines.WriteString("\n" + name + key + ": " + problems[key])
	}
	return nil, fail("format error%s", lines.String())
}

func (s schema) split(value string) (params, error) {
	parts := params{}
	for part := range strings.SplitSeq(value, ",") {
		if strings.TrimSpace(part) == "" {
			continue
		}
		key, value, hasKey := strings.Cut(part, "=")
		switch {
		case !hasKey:
			if key, value = s.defaultKey(), part; key == "" {
				return parts, fail("value without key, but schema does not define a default key")
			}
		case key == "" || value == "":
			return parts, fail("missing key in comma-separated list property")
		}
		if f := s[key]; f.aliasOf != "" {
			if f.keyAlias != "" {
				parts[f.keyAlias] = key
			}
			key = f.aliasOf
		}
		if parts.has(key) {
			return parts, fail("duplicate key in comma-separated list property: %s", key)
		}
		if s[key].kind == kindBoolean {
			value = parseBoolean(value)
		}
		parts[key] = value
	}
	return parts, nil
}

func (s schema) defaultKey() string {
	if s["file"].isDefaultKey { // spares the search in the large schemas of drives
		return "file"
	}
	for key, f := range s {
		if f.isDefaultKey {
			return key
		}
	}
	return ""
}

func parseBoolean(value string) string {
	switch strings.ToLower(value) {
	case "on", "yes", "true":
		return "1"
	case "off", "no", "false":
		return "0"
	}
	return value
}

// print writes the default key, then the required keys, then the rest, sorted.
func (s schema) print(parts params) string {
	rank := func(key string) int { return -2*bit(s[key].isDefaultKey) - bit(s[key].isRequired) }
	keys := parts.keys()
	slices.SortStableFunc(keys, func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
	for i, key := range keys {
		value := parts[key]
		if size, ok := parseSize(value); ok && key == "size" {
			value = formatSize(size)
		}
		if keys[i] = key + "=" + value; s[key].isDefaultKey {
			keys[i] = value
		}
	}
	return strings.Join(keys, ",")
}

const (
	kib int64 = 1 << (10 * (iota + 1))
	mib
	gib
	tib
)

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?)(?:([KMGT])(?:iB)?)?$`)

// parseSize reads bytes, or a number with K, M, G or T.
func parseSize(value string) (int64, bool) {
	match := sizePattern.FindStringSubmatch(value)
	if match == nil {
		return 0, false
	}
	n, err := strconv.ParseFloat(match[1], 64)
	if match[2] != "" {
		n *= float64(kib << (10 * strings.Index("KMGT", match[2])))
	}
	return int64(n), err == nil && n < 1<<62
}

// formatSize uses the largest unit that is exact.
func formatSize(size int64) string {
	unit := ""
	for _, next := range []string{"K", "M", "G", "T"} {
		if size%kib != 0 {
			break
		}
		size, unit = size/kib, next
	}
	return strconv.FormatInt(size, 10) + unit
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
