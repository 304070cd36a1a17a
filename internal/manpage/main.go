// Command manpage prints a program's man page, made from its --help and that of
// its commands, so that the two cannot disagree.
//
//	manpage PROGRAM [COMMAND...]
//
// COMMAND names one that the program's help does not list.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	headingLine = regexp.MustCompile(`^[A-Z][A-Za-z ]{0,24}:$`)
	flagLine    = regexp.MustCompile(`^\s+((?:-\w, )?--\S+(?: \S+)?)\s{2,}(\S.*)$`)
	commandLine = regexp.MustCompile(`^  ([a-z]+) +([A-Z].*)$`)
)

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: manpage PROGRAM [COMMAND...]")
		os.Exit(2)
	}
	p := page{program: os.Args[1], name: filepath.Base(os.Args[1])}
	if err := p.command(nil, os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "manpage:", err)
		os.Exit(1)
	}
	fmt.Print(p.text.String())
}

type page struct {
	program, name string
	text          strings.Builder
}

func (p *page) add(format string, texts ...string) {
	escaped := make([]any, len(texts))
	for i, text := range texts {
		escaped[i] = `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "…", "...").Replace(text)
	}
	fmt.Fprintf(&p.text, format+"\n", escaped...)
}

// command adds the help of one command, and then that of those below it.
func (p *page) command(path, below []string) error {
	out, err := exec.Command(p.program, slices.Concat(path, []string{"--help"})...).Output()
	if err != nil {
		return fmt.Errorf("%s %s --help: %w", p.name, strings.Join(path, " "), err)
	}
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	if len(path) == 0 {
		p.add(".TH %s 1 \"\" pve-operator\n.SH NAME\n%s \\- %s\n.SH DESCRIPTION", strings.ToUpper(p.name), p.name, lines[0])
	} else {
		p.add(".SH %s", strings.ToUpper(strings.Join(path, " ")))
	}
	for _, name := range append(p.body(lines, len(path) == 0), below...) {
		if err := p.command(slices.Concat(path, []string{name}), nil); err != nil {
			return err
		}
	}
	return nil
}

// body adds the lines of a help text, and returns the commands that it lists.
func (p *page) body(lines []string, top bool) (commands []string) {
	heading := ""
	for _, line := range lines {
		if headingLine.MatchString(line) {
			heading = strings.TrimSuffix(line, ":")
		}
		flag, command := flagLine.FindStringSubmatch(line), commandLine.FindStringSubmatch(line)
		switch {
		case heading == "Global Flags" && !top, strings.HasPrefix(line, `Use "`):
		case line == heading+":":
			p.add(".SS %s", heading)
		case line == "":
			p.add(".PP")
		case flag != nil:
			p.add(".TP\n\\fB%s\\fR\n%s", flag[1], flag[2])
		case command != nil && heading != "" && heading != "Usage" && heading != "Examples":
			p.add(".TP 14\n\\fB%s\\fR\n%s", command[1], command[2])
			if command[1] != "help" && command[1] != "completion" {
				commands = append(commands, command[1])
			}
		case strings.HasPrefix(line, " "):
			p.add(".nf\n%s\n.fi", line)
		default:
			p.add("%s", line)
		}
	}
	return commands
}
