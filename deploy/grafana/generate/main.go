// Command generate writes the Grafana dashboards into the folder above it. It is
// a module of its own, which keeps Grafana's SDK out of the product's go.mod.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

const folder = ".."

var boards = []board{fleet, operations, agents}

func main() {
	for _, b := range boards {
		text, err := b.render()
		if err == nil {
			err = os.WriteFile(b.path(), text, 0o644)
		}
		if err != nil {
			log.Fatalf("%s: %v", b.path(), err)
		}
	}
}

// A board is one dashboard. Its first row answers "is anything wrong?".
type board struct {
	name, title, about string
	since              string
	variables          []*dashboard.QueryVariableBuilder
	rows               []row
}

// A row is a heading and lines of panels. The panels of a line share its width.
type row struct {
	title string
	lines [][]panel
}

func (b board) path() string { return filepath.Join(folder, b.name+".json") }

func (b board) render() ([]byte, error) {
	const tag, columns = "pve-operator", 24
	//nolint:staticcheck // its successor makes files that only the newest Grafana reads
	builder := dashboard.NewDashboardBuilder("PVE operator: "+b.title).
		Uid(tag+"-"+b.name).
		Description(b.about).
		Tags([]string{tag}).
		Time("now-"+b.since, "now").
		Refresh("30s").
		Tooltip(dashboard.DashboardCursorSyncCrosshair).
		Link(dashboard.NewDashboardLinkBuilder("PVE operator").Type(dashboard.DashboardLinkTypeDashboards).Tags([]string{tag}).IncludeVars(true).KeepTime(true)).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(choice("job", "Orchestrator job", "pveop_orchestrator_leader", "job"))
	for _, variable := range b.variables {
		builder.WithVariable(variable)
	}
	var id uint32
	for _, r := range b.rows {
		id++
		builder.WithRow(dashboard.NewRowBuilder(r.title).Id(id))
		for _, line := range r.lines {
			if columns%len(line) != 0 {
				return nil, fmt.Errorf("row %q: %d panels cannot share %d columns", r.title, len(line), columns)
			}
			for _, p := range line {
				id++
				builder.WithPanel(p.at(id, uint32(columns/len(line))))
			}
		}
	}
	built, err := builder.Build()
	if err != nil {
		return nil, err
	}
	built.Links[0].Placement = nil // the SDK would hide the links in a menu
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err = encoder.Encode(built)
	return text.Bytes(), err
}

// choice is a variable that picks one of a label's values.
func choice(name, title, series, label string) *dashboard.QueryVariableBuilder {
	query := fmt.Sprintf("label_values(%s, %s)", series, label)
	return dashboard.NewQueryVariableBuilder(name).
		Label(title).
		Datasource(source).
		Query(dashboard.StringOrMap{String: &query}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).
		Sort(dashboard.VariableSortAlphabeticalAsc)
}
