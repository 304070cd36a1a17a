package advice

import (
	"bytes"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/cli"
)

// move is one thing that a person does, because the advice has these words.
type move struct {
	words string
	do    func(*site)
}

// byHand follows prose. The words are a regular expression, whose groups go to site.said.
func byHand(words string, do func(*site)) move {
	return move{words, func(s *site) {
		if s.said = regexp.MustCompile(words).FindStringSubmatch(s.advice); s.said == nil {
			s.T.Fatalf("the advice does not say %q: %s", words, s.advice)
		}
		do(s)
	}}
}

// edit changes the document of the resource in trouble, and applies it. $1 is the first group of the words.
func edit(words string, lines ...string) move { return editOf("", words, lines...) }

// editOf is edit for another document.
func editOf(ref, words string, lines ...string) move {
	return byHand(words, func(s *site) {
		for _, line := range lines {
			s.write(ref, strings.ReplaceAll(line, "$1", s.said[len(s.said)-1]))
		}
		s.apply()
	})
}

// adopt applies the documents with the flag that the advice names.
func adopt(words string, lines ...string) move {
	return byHand(words+`.*(--adopt)`, func(s *site) {
		s.write("", lines...)
		s.apply(s.said[1])
	})
}

// again repeats the command that was refused, with the flag that the words name, if any.
func again(words string) move {
	return byHand(words, func(s *site) {
		s.Settle()
		s.run(strings.Join(slices.Concat([]string{s.refused}, s.said[1:]), " "))
	})
}

// then goes on with the advice of the wait that follows.
func then(reason status.Reason) move {
	return move{"then", func(s *site) {
		s.Settle()
		s.advice = s.Await(s.ref, reason).Next
	}}
}

// ends is for a way after which the resource is not simply Converged.
func ends(reason status.Reason) move { return move{"ends", func(s *site) { s.endsAs = reason }} }

var commandLine = regexp.MustCompile("\\b(?:pvectl|qm|pct|pvesr|pvesm|pveum|systemctl) (?:'[^']*'|,\\S|[^;,`'\n])+")

func commandsIn(advice string) []string { return commandLine.FindAllString(advice, -1) }

// run cuts the command that begins with the words out of the advice, and runs it.
func run(words string) move {
	return move{words, func(s *site) {
		commands := commandsIn(s.advice)
		i := slices.IndexFunc(commands, func(command string) bool { return strings.HasPrefix(command, words) })
		if i < 0 {
			s.T.Fatalf("the advice has no %q: %s", words, s.advice)
		}
		s.run(commands[i])
	}}
}

var shellWord = regexp.MustCompile(`'[^']*'|\S+`)

func (s *site) run(line string) {
	s.T.Helper()
	words := shellWord.FindAllString(line, -1)
	for i, word := range words {
		words[i] = strings.Trim(word, "'")
	}
	if words[0] != "pvectl" {
		s.asRoot(words)
		return
	}
	switch output, code := s.pvectl(words[1:]...); {
	case words[1] == "describe" || words[1] == "get":
		s.advice = output // These only look, so what they print must lead on.
	case code != 0:
		s.T.Fatalf("%s ends with %d: %s", line, code, output)
	case words[1] == "delete" || words[1] == "release":
		s.leaves = s.leaves || words[2]+" "+words[3] == s.ref
	}
}

// pvectl runs the real program, with the documents as its input. It agrees to what that asks.
func (s *site) pvectl(args ...string) (output string, code int) {
	s.Note("pvectl %s", strings.Join(args, " "))
	if slices.Contains([]string{"rebuild", "rollback", "delete"}, args[0]) {
		args = append(slices.Clip(args), "--yes")
	}
	var printed bytes.Buffer
	app := cli.New(strings.NewReader(s.text()), &printed, &printed)
	app.Dial = func(bus.Settings, string, ...nats.Option) (*nats.Conn, error) { return s.Conn.Opts.Connect() }
	code = app.Run(s.T.Context(), args)
	return printed.String(), code
}

var onNode = regexp.MustCompile(`\bon (pve\d)\b`)

// asRoot does what a command line would do on the node that the advice names.
func (s *site) asRoot(words []string) {
	s.T.Helper()
	node := onNode.FindStringSubmatch(s.advice)
	if node == nil {
		s.T.Fatalf("the advice does not say where to run %q: %s", words, s.advice)
	}
	var args, options []string
	for i := 1; i < len(words); i++ {
		if name, isOption := strings.CutPrefix(words[i], "--"); isOption {
			options = append(options, name, words[i+1])
			i++
		} else {
			args = append(args, words[i])
		}
	}
	guests := "/nodes/" + node[1] + map[string]string{"qm": "/qemu/", "pct": "/lxc/"}[words[0]]
	number := func(text string) int {
		n, err := strconv.Atoi(text)
		s.Must(err)
		return n
	}
	switch words[0] + " " + args[0] {
	case "qm set", "pct set":
		s.AsRoot(http.MethodPut, guests+args[1]+"/config", options...)
	case "qm stop":
		s.AsRoot(http.MethodPost, guests+args[1]+"/status/stop", options...)
	case "qm template":
		s.AsRoot(http.MethodPost, guests+args[1]+"/template", options...)
	case "qm disk":
		s.AsRoot(http.MethodPost, guests+args[2]+"/"+args[1]+"_disk", append(options, "disk", args[3], "storage", args[4])...)
	case "qm unlock", "pct unlock":
		s.AsRoot(http.MethodGet, guests+args[1]+"/config") // The tool must be the one for this guest.
		s.Must(s.Sim.SetLock(number(args[1]), ""))
	case "qm rescan":
		s.Must(s.Sim.Rescan(number(options[slices.Index(options, "vmid")+1])))
	case "pveum pool":
		s.AsRoot(map[string]string{"add": http.MethodPost}[args[1]], "/pools", "poolid", args[2])
	case "pvesr schedule-now":
		s.AsRoot(http.MethodPost, "/nodes/"+node[1]+"/replication/"+args[1]+"/schedule_now")
	case "pvesr enable":
		s.AsRoot(http.MethodPut, "/cluster/replication/"+args[1], "disable", "0")
	case "systemctl restart":
		if args[1] != "pve-agent" {
			s.T.Fatalf("there is no unit %s", args[1])
		}
		s.StartAgent(node[1])
	default:
		s.T.Fatalf("%q changes nothing, or this test does not know it", words)
	}
}

// inForce waits until an option of the first guest has a text.
func inForce(key, text string) move {
	return move{"in force", func(s *site) {
		s.Until(key+" has "+text, func() bool {
			g, _ := s.Sim.Guest(first)
			return strings.Contains(g.Config[key], text)
		})
	}}
}

// bootsVersion1 waits until the first guest's boot disk is of the first image.
var bootsVersion1 = move{"boots", func(s *site) {
	s.Until("it has version 1", func() bool { return bytes.Contains(s.Sim.Head(first, "scsi0"), []byte("version 1")) })
}}
