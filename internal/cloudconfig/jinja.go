package cloudconfig

import (
	"regexp"
	"strings"
)

// unknown stands for what only the guest knows, such as a Jinja expression.
const unknown = "_unknown_"

var jinjaTag = regexp.MustCompile(`(?s)\{\{.*?\}\}|\{#.*?#\}|\{%[-+]?\s*(\w*).*?%\}`)

// template adds a Jinja template once for each branch of its longest if, since
// only the guest knows which of them counts.
func (u *unpacker) template(p part, depth int) {
	_, body, _ := strings.Cut(strings.TrimLeft(p.text, " \t\n"), "\n")
	at := p.at.below(strings.Count(p.text[:len(p.text)-len(body)], "\n"))
	for branch, more := 0, true; more && u.exceeded == nil; branch++ {
		var text string
		text, more = render(body, branch)
		u.unpacked += len(body)
		u.add(part{contentType: typeOf(text, ""), text: text, at: at, merges: p.merges || branch > 0}, depth+1)
	}
}

// render keeps one branch of each if, or its last, and every line where it was.
// It reports whether some if has a later branch.
func render(template string, branch int) (text string, more bool) {
	tags := jinjaTag.FindAllStringSubmatchIndex(template, -1)
	keyword := func(tag []int) string { return template[max(tag[2], 0):max(tag[3], 0)] }

	// skips maps the tag that opens a branch which is left out to the tag that ends it.
	skips := map[int]int{}
	var open [][]int
	for i, tag := range tags {
		switch word, last := keyword(tag), len(open)-1; {
		case word == "if" || word == "for":
			open = append(open, []int{i})
		case last < 0:
		case word == "elif" || word == "else":
			open[last] = append(open[last], i)
		case word == "endif" || word == "endfor":
			open[last] = append(open[last], i)
			bounds := open[last]
			for n := range len(bounds) - 1 {
				if n != min(branch, len(bounds)-2) {
					skips[bounds[n]] = bounds[n+1]
				}
			}
			open, more = open[:last], more || branch < len(bounds)-2
		}
	}

	var out strings.Builder
	done := 0
	for i := 0; i < len(tags); i++ {
		start, end := tags[i][0], tags[i][1]
		out.WriteString(template[done:start])
		if strings.HasPrefix(template[start:], "{{") {
			out.WriteString(unknown)
		}
		if next, skipped := skips[i]; skipped {
			end, i = tags[next][0], next-1
		}
		out.WriteString(strings.Repeat("\n", strings.Count(template[start:end], "\n")))
		done = end
	}
	return out.String() + template[done:], more
}
