package spec_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"pve-operator/internal/spec"
)

func aliasExplosion() string {
	var text strings.Builder
	text.WriteString(vm + "l0: &l0 [x, x, x, x, x, x, x, x, x]\n")
	for level := 1; level < 12; level++ {
		fmt.Fprintf(&text, "l%d: &l%[1]d [%s]\n", level, strings.Repeat(fmt.Sprintf("*l%d, ", level-1), 9))
	}
	return text.String()
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestPastALimitReadingStopsAtOnce(t *testing.T) {
	const mostAllocated = 16 << 20
	long := strings.Repeat("x", 100<<10)
	for name, c := range map[string]struct{ text, cause string }{
		"input":           {strings.Repeat("#", spec.MaxInputBytes+1), "larger than 32 MiB"},
		"documents":       {"[" + strings.Repeat("null,", spec.MaxDocuments) + "null]", "more than 20000 documents"},
		"YAML document":   {vm + "pool: [" + strings.Repeat("a,", spec.MaxDocumentBytes) + "]", "larger than 768 KiB"},
		"JSON document":   {`{"pool":"` + strings.Repeat(long, 8) + `"}`, "larger than 768 KiB"},
		"JSON key":        {`{"` + strings.Repeat(long, 8) + `":1}`, "larger than 768 KiB"},
		"stored form":     {vm + "config: {args: '" + strings.Repeat("<", 200<<10) + "'}", "larger than 768 KiB"},
		"snippet":         {vm + "config: {cicustom: {user: {text: " + strings.Repeat(long, 3) + "}}}", "larger than 256 KiB"},
		"extra":           {vm + "extra:\n" + strings.Repeat("  a: 1\n", spec.MaxExtra+1), "more than 64 options"},
		"values":          {`{"a":[` + strings.Repeat("1,", spec.MaxValues) + "1]}", "more than 10000 values"},
		"YAML nesting":    {vm + "pool: " + strings.Repeat("[", 100_000), "nested more than 16"},
		"block nesting":   {strings.Repeat("- ", 100_000), "nested more than 16"},
		"JSON nesting":    {strings.Repeat(`{"a":`, 20) + "1" + strings.Repeat("}", 20), "nested more than 16"},
		"unclosed JSON":   {strings.Repeat(`{"a":`, 100_000), "nested more than 16"},
		"alias explosion": {aliasExplosion(), "aliases expanded"},
		"aliased text":    {vm + "a: &a " + long + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "larger than 768 KiB"},
		"alias in itself": {vm + "config: &a {extra: *a}", "nested more than 16"},
		"merge in itself": {vm + "config: &a {<<: *a}", "nested more than 16"},
	} {
		t.Run(name, func(t *testing.T) {
			var problems spec.Problems
			if allocated := allocatedBy(func() { problems = refusal(t, c.text) }); allocated > mostAllocated {
				t.Errorf("refusing it took %d MiB", allocated>>20)
			}
			if len(problems) != 1 || !strings.Contains(problems[0].Message, c.cause) {
				t.Errorf("want one problem about %q, got %.300v", c.cause, problems)
			}
		})
	}
}

func TestAFloodOfMistakesIsCutShort(t *testing.T) {
	problems := refusal(t, strings.Repeat(`{"name":"a"}`, 3*spec.MaxProblems))
	if last := problems[len(problems)-1]; len(problems) != spec.MaxProblems+1 || !strings.Contains(last.Message, "stopped after") {
		t.Errorf("got %d problems, ending in %v", len(problems), last)
	}
}

func fleet(size int) string {
	var text strings.Builder
	for i := range size {
		fmt.Fprintf(&text, `---
kind: VM
name: web-%d
node: pve1
vmid: %d
onNewImage: replace
health: {tcp: 443}
config:
  cores: 2
  memory: 2048
  agent: true
  net0: virtio,bridge=vmbr0
  scsi0: {image: debian-13, storage: data, size: 20G, discard: on}
  scsi1: {name: data, storage: data, size: 10G}
  ide0: {cloudinit: data}
  ciuser: admin
  ipconfig0: ip=dhcp
`, i, 1000+i)
	}
	return text.String()
}

func TestTheWorkForADocumentDoesNotGrowWithTheFile(t *testing.T) {
	each := func(size int) uint64 {
		text := fleet(size)
		return allocatedBy(func() { parse(t, text) }) / uint64(size)
	}
	if few, many := each(100), each(1000); many > few*3/2 {
		t.Errorf("a document took %d bytes among 100, and %d among 1000", few, many)
	}
}

func BenchmarkParse(b *testing.B) {
	for _, size := range []int{1000, 10_000} {
		text := fleet(size)
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				parse(b, text)
			}
		})
	}
}

func BenchmarkParseStored10000(b *testing.B) {
	var stored [][]byte
	for _, d := range parse(b, fleet(10_000)) {
		stored = append(stored, d.JSON())
	}
	documents := make([]*spec.Document, len(stored))
	before := liveHeap()
	b.ReportAllocs()
	for b.Loop() {
		var interner spec.Interner
		for i, data := range stored {
			var err error
			if documents[i], err = spec.ParseStored(data); err != nil {
				b.Fatal(err)
			}
			interner.Intern(documents[i])
		}
	}
	b.ReportMetric(float64(liveHeap()-before)/(1<<20), "MiB-held")
	runtime.KeepAlive(documents)
	runtime.KeepAlive(stored)
}

func BenchmarkNewSet10000(b *testing.B) {
	documents := parse(b, fleet(10_000))
	b.ReportAllocs()
	for b.Loop() {
		if _, problems := spec.NewSet(documents); problems != nil {
			b.Fatal(problems)
		}
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
