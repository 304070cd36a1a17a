package main

import (
	"fmt"
	"strings"
)

// A query is PromQL, and what to call its result.
type query struct{ legend, expr string }

// orchestrator selects one of the orchestrator's metrics.
func orchestrator(name string, matchers ...string) string {
	return selector("pveop_orchestrator_"+name, append([]string{`job="$job"`}, matchers...))
}

// agent selects one of the agents' metrics.
func agent(name string, matchers ...string) string {
	return selector("pveop_agent_"+name, append([]string{`job="$agents"`, `node=~"$node"`}, matchers...))
}

func selector(name string, matchers []string) string {
	return name + "{" + strings.Join(matchers, ", ") + "}"
}

func sum(expr string, by ...string) string     { return aggregate("sum", expr, by) }
func largest(expr string, by ...string) string { return aggregate("max", expr, by) }

func aggregate(operator, expr string, by []string) string {
	if len(by) == 0 {
		return fmt.Sprintf("%s(%s)", operator, expr)
	}
	return fmt.Sprintf("%s by (%s) (%s)", operator, strings.Join(by, ", "), expr)
}

func rate(counter string) string { return "rate(" + counter + "[$__rate_interval])" }

// growth is how much a counter of rare events grew in one step of a graph.
// Unlike increase(), it gives whole numbers and sees a series' first event. A new
// series counts only on a target that was scraped before, so a gap is no spike.
func growth(counter string) string {
	return fmt.Sprintf(`(%[1]s - %[1]s offset $__interval >= 0) or (%[1]s and on (job, instance) up offset $__interval == 1)`, counter)
}

// occurred counts events in each step, and leaves out the steps that had none.
func occurred(counter string, by ...string) string {
	return sum(growth(counter), by...) + " > 0"
}

// mean averages the observations that a histogram got in each step.
func mean(of func(string, ...string) string, histogram string, by ...string) string {
	return fmt.Sprintf("%s / (%s)", sum(growth(of(histogram+"_sum")), by...), occurred(of(histogram+"_count"), by...))
}

func quantile(q float64, buckets string, by ...string) string {
	return fmt.Sprintf("histogram_quantile(%g, %s)", q, sum(rate(buckets), append(by, "le")...))
}
