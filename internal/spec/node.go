package spec

import (
	"slices"
	"strconv"
	"strings"
)

// node is one value of a document, between its text in YAML or JSON and its
// type. Scalars stay as they were typed, so that 24.10 and 0660 survive.
type node struct {
	shape    shape
	key      string // in the parent, if that is a map
	text     string
	parent   *node
	children []*node
	keyAt    position
	at       position
	// literal marks a scalar that is printed without quotes: a number or a boolean.
	literal bool
	// inline marks a map or list that YAML prints on one line.
	inline bool
}

type shape uint8

const (
	null shape = iota
	scalar
	mapping
	list
)

func (s shape) String() string {
	return [...]string{"nothing", "a single value", "a map", "a list"}[s]
}

// position counts from 1; zero is no place.
type position struct{ line, column int32 }

func (n *node) adopt(child *node) {
	child.parent = n
	n.children = append(n.children, child)
}

// child finds an entry of a map by a key in any spelling.
func (n *node) child(key string) *node {
	for _, child := range n.children {
		if sameWord(child.key, key) {
			return child
		}
	}
	return nil
}

// field returns the path to n, such as config.scsi0.size.
func (n *node) field() string {
	switch {
	case n.parent == nil:
		return ""
	case n.parent.shape == list:
		return n.parent.field() + "[" + strconv.Itoa(slices.Index(n.parent.children, n)) + "]"
	case n.parent.parent == nil:
		return shownKey(n.key)
	}
	return n.parent.field() + "." + shownKey(n.key)
}

// shownKey makes a key fit for a message. A missing space can glue a password
// to its key, so it ends where a key would.
func shownKey(key string) string {
	if end := strings.IndexAny(key, ":= \t\n"); end > 0 {
		key = key[:end]
	}
	quoted := quote(key)
	return quoted[1 : len(quoted)-1]
}

// quote quotes a user's text for a message, cut to a length that can be read.
func quote(text string) string {
	const limit = 80
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return strconv.Quote(text)
}

// origin is where a document's fields stand in its file. It is all that is kept
// of the nodes, and holds no value.
type origin struct {
	file   string
	start  position
	fields []fieldPlace // parents before their children
}

type fieldPlace struct {
	key   string
	depth int
	at    position
}

func newOrigin(file string, root *node) *origin {
	o := &origin{file: file, start: root.at, fields: make([]fieldPlace, 0, root.countFields())}
	o.record(root, 0)
	return o
}

func (n *node) countFields() (count int) {
	if n.shape != mapping {
		return 0
	}
	for _, child := range n.children {
		count += 1 + child.countFields()
	}
	return count
}

func (o *origin) record(n *node, depth int) {
	if n.shape != mapping {
		return
	}
	for _, child := range n.children {
		o.fields = append(o.fields, fieldPlace{child.key, depth, child.keyAt})
		o.record(child, depth+1)
	}
}

// find returns the place of a field, or else of its nearest parent.
func (o *origin) find(field string) position {
	at, path, depth := o.start, strings.Split(field, "."), 0
	for _, place := range o.fields {
		if depth == len(path) || place.depth < depth {
			break
		}
		if place.depth == depth && sameWord(place.key, path[depth]) {
			at = place.at
			depth++
		}
	}
	return at
}
