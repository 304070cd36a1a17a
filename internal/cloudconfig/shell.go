package cloudconfig

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A script cannot be judged in general. It has a wipe where a destructive
// command names a disk, and no condition on the way there can have looked at one.

const (
	// maxSteps bounds the commands that are followed in one guest's scripts,
	// maxCalls the functions and scripts inside each other, and maxWord a word.
	maxSteps = 200_000
	maxCalls = 16
	maxWord  = 64 << 10
)

// evidence is how much a command's result can tell of what a disk holds.
type evidence int

const (
	none evidence = iota
	// perhaps is that of a program which we do not know, and which is given no disk.
	perhaps
	probed
)

// shell follows a script, down every branch.
type shell struct {
	script    script
	files     map[string]script
	functions map[string]*syntax.Stmt
	variables map[string]string
	steps     int
	calls     int
	// looked is true once a probe has run, whose result a later check may read.
	looked bool
	// guards counts the conditions around a command that may have looked at a disk.
	guards int
	// exitsOnError is set -e, and mayHaveLeft true once a guard could have ended the script.
	exitsOnError, mayHaveLeft bool
	wipes                     []Wipe
}

func newShell(files map[string]script) *shell {
	return &shell{files: files, functions: map[string]*syntax.Stmt{}, variables: map[string]string{}, steps: maxSteps}
}

func (s *shell) run(text script) (told evidence) {
	if !text.isShell() || s.calls >= maxCalls || s.steps <= 0 {
		return perhaps
	}
	outer := s.script
	s.script, s.calls, s.steps = text, s.calls+1, s.steps-len(text.text)/64
	if first, _, _ := strings.Cut(strings.TrimSpace(text.text), "\n"); strings.HasPrefix(first, "#!") {
		s.exitsOnError = s.exitsOnError || hasFlag(strings.Fields(first), "e")
	}
	// A shell too runs the commands before a syntax error.
	for statement, err := range syntax.NewParser().StmtsSeq(strings.NewReader(text.text)) {
		if err == nil {
			told = max(told, s.sequence(statement))
		}
	}
	s.script, s.calls = outer, s.calls-1
	return told
}

func (s *shell) sequence(statements ...*syntax.Stmt) (told evidence) {
	for _, statement := range statements {
		result := s.statement(statement)
		s.mayHaveLeft = s.mayHaveLeft || (s.exitsOnError && result == probed && s.asserts(statement))
		told = max(told, result)
	}
	return told
}

// asserts reports whether a statement may be there to end the script under set -e.
func (s *shell) asserts(statement *syntax.Stmt) bool {
	switch cmd := statement.Cmd.(type) {
	case *syntax.TestClause:
		return true
	case *syntax.BinaryCmd:
		return s.asserts(cmd.Y)
	case *syntax.CallExpr:
		return slices.ContainsFunc(cmd.Args[:min(2, len(cmd.Args))], func(word *syntax.Word) bool {
			return s.functions[word.Lit()] != nil || slices.Contains(assertions, baseName(word.Lit()))
		})
	}
	return false
}

// guarded follows statements that run only on a condition.
func (s *shell) guarded(isGuard bool, statements ...*syntax.Stmt) evidence {
	if isGuard {
		s.guards++
		defer func() { s.guards-- }()
	}
	return s.sequence(statements...)
}

// condition follows statements whose failure does not end the script.
func (s *shell) condition(statements ...*syntax.Stmt) (told evidence) {
	for _, statement := range statements {
		told = max(told, s.statement(statement))
	}
	return told
}

func (s *shell) statement(statement *syntax.Stmt) evidence {
	if s.steps--; s.steps <= 0 {
		return perhaps
	}
	switch cmd := statement.Cmd.(type) {
	case nil:
		return none
	case *syntax.CallExpr:
		return s.call(cmd, statement.Redirs)
	case *syntax.BinaryCmd:
		left := s.statement(cmd.X)
		// Most commands before && are earlier steps, and not conditions.
		if left == probed || (left == perhaps && cmd.Op == syntax.OrStmt) {
			s.guards++
			defer func() { s.guards-- }()
		}
		return max(left, s.statement(cmd.Y))
	case *syntax.IfClause:
		return s.branches(cmd)
	case *syntax.WhileClause:
		return s.guarded(s.condition(cmd.Cond...) > none, cmd.Do...)
	case *syntax.ForClause:
		return s.loop(cmd)
	case *syntax.CaseClause:
		told := s.check(cmd.Word)
		for _, item := range cmd.Items {
			s.guarded(told > none, item.Stmts...)
		}
		return told
	case *syntax.Block:
		return s.sequence(cmd.Stmts...)
	case *syntax.Subshell:
		return s.sequence(cmd.Stmts...)
	case *syntax.TimeClause:
		if cmd.Stmt != nil {
			return s.statement(cmd.Stmt)
		}
	case *syntax.FuncDecl:
		if cmd.Name != nil {
			s.functions[cmd.Name.Value] = cmd.Body
		}
	case *syntax.DeclClause:
		s.assign(cmd.Args)
	default:
		return s.check(cmd)
	}
	return none
}

func (s *shell) branches(clause *syntax.IfClause) (told evidence) {
	for ; clause != nil; clause = clause.Else {
		told = max(told, s.condition(clause.Cond...))
		s.guarded(told > none, clause.Then...)
	}
	return told
}

func (s *shell) loop(clause *syntax.ForClause) (told evidence) {
	items, ok := clause.Loop.(*syntax.WordIter)
	if !ok {
		return s.sequence(clause.Do...)
	}
	for _, item := range s.words(items.Items) {
		s.variables[items.Name.Value] = item
		told = max(told, s.sequence(clause.Do...))
	}
	return told
}

// check follows a test such as [[ … ]], or the word of a case.
func (s *shell) check(test syntax.Node) evidence {
	var words []*syntax.Word
	syntax.Walk(test, func(node syntax.Node) bool {
		word, isWord := node.(*syntax.Word)
		if isWord {
			words = append(words, word)
		}
		return !isWord
	})
	return s.evidenceOf(s.words(words))
}

func (s *shell) evidenceOf(args []string) evidence {
	switch {
	case s.looked || slices.ContainsFunc(args, namesContent):
		return probed
	case slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, unknown) }):
		return perhaps
	}
	return none
}

func (s *shell) assign(assignments []*syntax.Assign) {
	for _, assignment := range assignments {
		if assignment.Name == nil {
			continue
		}
		text := unknown
		if assignment.Value != nil {
			text = s.expand(assignment.Value.Parts)
		}
		if s.guards > 0 {
			text = unknown // A guard chose it.
		}
		s.variables[assignment.Name.Value] = text
	}
}

func (s *shell) call(call *syntax.CallExpr, redirects []*syntax.Redirect) evidence {
	s.assign(call.Assigns)
	words := unwrap(s.words(call.Args))
	if len(words) == 0 {
		return s.evidenceOf(nil)
	}
	at := s.script.place(call.Pos().Line())
	if program := baseName(words[0]); shellName.MatchString(program) || program == "." || program == "source" {
		return s.subshell(words[1:], redirects, at)
	}
	return s.command(words, at)
}

func (s *shell) command(words []string, at Place) evidence {
	program, args := baseName(words[0]), words[1:]
	if file, written := s.files[path.Join("/", words[0])]; written {
		return s.withArguments(args, func() evidence { return s.runChild(file) })
	}
	switch body := s.functions[words[0]]; {
	case body != nil && s.calls < maxCalls:
		s.calls++
		defer func() { s.calls-- }()
		return s.withArguments(args, func() evidence { return s.statement(body) })
	case slices.Contains([]string{"exit", "return", "continue", "break"}, program):
		s.mayHaveLeft = s.mayHaveLeft || s.guards > 0
	case program == "set":
		s.exitsOnError = s.exitsOnError || hasFlag(args, "e") || hasWord(args, "errexit")
	case program == "eval":
		return s.run(script{text: strings.Join(args, " "), lines: []Place{at}})
	case destroys(program, args):
		s.destroy(program, args, at)
	case isProbe(program, args):
		s.looked = true
		return probed
	case slices.Contains(checks, program):
		return s.evidenceOf(args)
	case slices.Contains(unrelated, program):
	case slices.ContainsFunc(args, mayBeDisk):
		return probed
	default:
		return perhaps
	}
	return none
}

func (s *shell) destroy(program string, args []string, at Place) {
	if s.guards > 0 || s.mayHaveLeft {
		return
	}
	for _, device := range targets(program, args) {
		shown := device
		if strings.Contains(device, unknown) || strings.ContainsAny(device, "*?[{ ") {
			shown = "DEVICE"
		}
		s.wipes = append(s.wipes, Wipe{Place: at, Device: device, Swap: program == "mkswap",
			Cause:  fmt.Sprintf("%s overwrites %s, and nothing checks first that it is blank", program, device),
			Change: fmt.Sprintf("write it as a line of shell that begins `blkid -p %s || [ $? != 2 ] || `", shown)})
	}
}

// subshell follows sh -c TEXT, sh FILE and sh <<EOF.
func (s *shell) subshell(args []string, redirects []*syntax.Redirect, at Place) evidence {
	first := slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") && arg != "pipefail" })
	switch {
	case first >= 0 && hasFlag(args[:first], "c"):
		return s.withArguments(args[min(first+2, len(args)):], func() evidence { return s.runChild(script{text: args[first], lines: []Place{at}}) })
	case first >= 0:
		return s.command(args[first:], at)
	}
	for _, redirect := range redirects {
		if redirect.Hdoc != nil {
			return s.runChild(script{text: s.expand(redirect.Hdoc.Parts), at: s.script.place(redirect.Hdoc.Pos().Line())})
		}
	}
	return perhaps
}

// runChild follows a script whose exit does not end the one that runs it.
func (s *shell) runChild(text script) evidence {
	defer func(exitsOnError, mayHaveLeft bool) { s.exitsOnError, s.mayHaveLeft = exitsOnError, mayHaveLeft }(s.exitsOnError, s.mayHaveLeft)
	return s.run(text)
}

// withArguments sets $1 to $9 while a function or script is followed.
func (s *shell) withArguments(args []string, follow func() evidence) evidence {
	for i := range 9 {
		name := strconv.Itoa(i + 1)
		defer func(outer string) { s.variables[name] = outer }(s.variables[name])
		if s.variables[name] = ""; i < len(args) {
			s.variables[name] = args[i]
		}
	}
	return follow()
}

// words expands words, and splits those that are one variable without quotes.
func (s *shell) words(words []*syntax.Word) (texts []string) {
	for _, word := range words {
		text := s.expand(word.Parts)
		if _, bare := word.Parts[0].(*syntax.ParamExp); bare && len(word.Parts) == 1 {
			texts = append(texts, strings.Fields(text)...)
		} else {
			texts = append(texts, text)
		}
	}
	s.steps -= len(texts) / 8
	return texts
}

func (s *shell) expand(parts []syntax.WordPart) string {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(part.Value)
		case *syntax.SglQuoted:
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			text.WriteString(s.expand(part.Parts))
		case *syntax.ParamExp:
			text.WriteString(s.parameter(part))
		case *syntax.CmdSubst:
			text.WriteString(s.substitute(part.Stmts))
		default:
			text.WriteString(unknown)
		}
		if text.Len() > maxWord {
			return unknown
		}
	}
	return text.String()
}

func (s *shell) parameter(p *syntax.ParamExp) string {
	if p.Param == nil || p.Length || p.Index != nil || p.Slice != nil || p.Repl != nil {
		return unknown
	}
	text := s.variables[p.Param.Value]
	switch {
	case p.Exp == nil:
	case p.Exp.Op != syntax.DefaultUnsetOrNull && p.Exp.Op != syntax.DefaultUnset:
		return unknown
	case text == "" && p.Exp.Word != nil:
		return s.expand(p.Exp.Word.Parts)
	}
	return cmp.Or(text, unknown)
}

// substitute follows $(…). It knows the result only of resolving a link.
func (s *shell) substitute(statements []*syntax.Stmt) string {
	if len(statements) == 1 {
		if call, ok := statements[0].Cmd.(*syntax.CallExpr); ok && len(call.Args) > 1 && slices.Contains([]string{"readlink", "realpath"}, call.Args[0].Lit()) {
			return s.expand(call.Args[len(call.Args)-1].Parts)
		}
	}
	s.condition(statements...)
	return unknown
}
