package cloudconfig

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// Which shell scripts a snippet has cloud-init run.

// script is a text for a shell.
type script struct {
	text string
	at   Place
	// lines places each line of a script that was joined from a list's entries.
	lines []Place
}

func (s script) place(line uint) Place {
	line = max(line, 1) // The parser says 0 once a script has more lines than it counts.
	if s.lines != nil {
		return s.lines[min(int(line), len(s.lines))-1]
	}
	return s.at.below(int(line) - 1)
}

var shellName = regexp.MustCompile(`^(ba|da|a|k|z)?sh$`)

// isShell is false for a script whose first line names another interpreter.
func (s script) isShell() bool {
	first, _, _ := strings.Cut(strings.TrimSpace(s.text), "\n")
	return !strings.HasPrefix(first, "#!") ||
		slices.ContainsFunc(strings.Fields(first[2:]), func(word string) bool { return shellName.MatchString(path.Base(word)) })
}

const scriptFolder = "/var/lib/cloud/scripts/"

func (c *config) scripts() (wipes []Wipe) {
	files := c.writtenFiles()
	steps := maxSteps
	// An early script runs at every boot, before cloud-init has mounted anything.
	run := func(text script, early, everyBoot bool) {
		s := newShell(files)
		s.steps, s.looked = steps, !early && len(c.entries("mounts")) > 0
		s.run(text)
		for _, wipe := range s.wipes {
			wipe.EveryBoot = everyBoot
			wipes = append(wipes, wipe)
		}
		steps = s.steps
	}
	for _, key := range []string{"bootcmd", "runcmd"} {
		for _, commands := range c.keys[key] {
			run(joinCommands(commands), key == "bootcmd", key == "bootcmd")
		}
	}
	for _, p := range c.parts {
		switch {
		case p.contentType == typeBoothook:
			text := p.text
			if first, rest, _ := strings.Cut(text, "\n"); typeOf(first, "") == typeBoothook {
				text = "\n" + rest
			}
			run(script{text: text, at: p.at}, true, true)
		case strings.HasPrefix(p.contentType, typeScript):
			run(script{text: p.text, at: p.at}, false, p.contentType == typePerBoot)
		}
	}
	for name, file := range files {
		if strings.HasPrefix(name, scriptFolder) {
			run(file, false, strings.HasPrefix(name, scriptFolder+"per-boot/"))
		}
	}
	return wipes
}

// joinCommands makes one script of bootcmd or runcmd, as cloud-init does.
func joinCommands(commands *value) script {
	var text strings.Builder
	var lines []Place
	for _, command := range commands.elements() {
		line := command.String()
		if command.is(list) {
			words := command.words()
			for i, word := range words {
				words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
			}
			line = strings.Join(words, " ")
		}
		if text.Len() > maxUnpacked {
			break
		}
		text.WriteString(line + "\n")
		for i := range strings.Count(line, "\n") + 1 {
			at := command.at
			if command.block {
				at = at.below(i + 1)
			}
			lines = append(lines, at)
		}
	}
	return script{text: text.String(), lines: lines}
}

// writtenFiles returns the content of write_files, by path.
func (c *config) writtenFiles() map[string]script {
	files := map[string]script{}
	for _, file := range c.entries("write_files") {
		content := file.get("content")
		if !content.is(str) {
			continue
		}
		s := script{text: content.text, at: content.contentAt()}
		if encoding := strings.ToLower(file.get("encoding").String()); strings.HasSuffix(encoding, "64") {
			s.text, s.at = decodeBase64(s.text), content.at.inEncoding()
		}
		if text, compressed := c.gunzip(s.text); compressed {
			s.text, s.at = text, content.at.inEncoding()
		}
		files[path.Join("/", file.get("path").String())] = s
	}
	return files
}
