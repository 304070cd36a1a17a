package main

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
)

// results holds each benchmark's values by unit.
type results map[string]map[string]float64

var resultLine = regexp.MustCompile(`(?m)^Benchmark(\S+?)(?:-\d+)?[ \t]+\d+[ \t]+(.+)$`)

func parse(output string) results {
	all := results{}
	for _, line := range resultLine.FindAllStringSubmatch(output, -1) {
		values := map[string]float64{}
		for fields := strings.Fields(line[2]); len(fields) >= 2; fields = fields[2:] {
			if value, err := strconv.ParseFloat(fields[0], 64); err == nil {
				values[fields[1]] = value
			}
		}
		all[line[1]] = values
	}
	return all
}

// report prints the table, and returns how many figures missed or were not measured.
func report(w io.Writer, chosen []row, measured results) (missed int) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ROW\tMEASURE\tFIGURE\tTARGET\tVERDICT")
	for _, r := range chosen {
		for _, f := range r.figures {
			value, found := measured[f.benchmark.name][f.unit]
			text, verdict := strconv.FormatFloat(value, 'g', 3, 64), "ok"
			switch {
			case !found:
				text, verdict = "-", "NOT MEASURED"
			case !f.target.holds(value):
				verdict = "MISSED"
			}
			if verdict != "ok" {
				missed++
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", r.name, f.measure, text, f.target, verdict)
		}
	}
	_ = table.Flush() // There is nowhere else to say it.
	return missed
}
