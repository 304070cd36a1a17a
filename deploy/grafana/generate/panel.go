package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/cog/variants"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

var source = common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}

// Grafana's names for units.
const (
	count          = "locale"
	seconds        = "s"
	size           = "bytes"
	share          = "percentunit"
	bytesPerSecond = "binBps"
	requestRate    = "reqps"
)

type panel interface {
	at(id, width uint32) cog.Builder[dashboard.Panel]
}

// A figure is one number, as it is now.
type figure struct {
	title, about, unit, expr string
	colours                  []dashboard.Threshold
}

// alarm is green below a limit. With no data it has no colour: unknown is not well.
func alarm(colour string, limit float64) []dashboard.Threshold {
	return []dashboard.Threshold{{Color: "text"}, {Color: "green", Value: new(0.0)}, {Color: colour, Value: &limit}}
}

func (f figure) at(id, width uint32) cog.Builder[dashboard.Panel] {
	if f.colours == nil {
		f.colours = []dashboard.Threshold{{Color: "text"}}
	}
	return stat.NewPanelBuilder().Id(id).Span(width).Height(4).
		Title(f.title).Description(f.about).Unit(f.unit).NoValue("unknown").Datasource(source).
		WithTarget(target(0, query{f.title, f.expr}).Instant()).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})).
		Orientation(common.VizOrientationAuto).
		GraphMode(common.BigValueGraphModeNone).
		ColorMode(common.BigValueColorModeValue).
		Thresholds(dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).Steps(f.colours))
}

type style int

const (
	lines   style = iota
	stacked       // parts of a whole
	bars          // events in each step
	points        // a measure of those events
)

// A graph shows queries over time.
type graph struct {
	title, about, unit string
	style              style
	queries            []query
	// colours pairs a series' name with its colour.
	colours [][2]string
}

func (g graph) at(id, width uint32) cog.Builder[dashboard.Panel] {
	builder := timeseries.NewPanelBuilder().Id(id).Span(width).Height(8).
		Title(g.title).Description(g.about).Unit(g.unit).Min(0).Datasource(source).
		ColorScheme(dashboard.NewFieldColorBuilder().Mode(dashboard.FieldColorModeIdPaletteClassic)).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
		Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending))
	for i, q := range g.queries {
		builder.WithTarget(target(i, q).Range())
	}
	for _, c := range g.colours {
		colour := dashboard.FieldColor{Mode: dashboard.FieldColorModeIdFixed, FixedColor: &c[1]}
		builder.OverrideByName(c[0], []dashboard.DynamicConfigValue{{Id: "color", Value: colour}})
	}
	if g.unit == count {
		builder.Decimals(0)
	}
	stack := common.NewStackingConfigBuilder().Mode(common.StackingModeNormal)
	switch g.style {
	case lines:
		builder.ShowPoints(common.VisibilityModeNever)
	case stacked:
		builder.ShowPoints(common.VisibilityModeNever).Stacking(stack).FillOpacity(40).LineInterpolation(common.LineInterpolationStepAfter)
	case bars:
		builder.DrawStyle(common.GraphDrawStyleBars).Stacking(stack).FillOpacity(80).Interval("1m").MaxDataPoints(120)
	case points:
		builder.DrawStyle(common.GraphDrawStylePoints).PointSize(7).Interval("1m").MaxDataPoints(120)
	}
	return builder
}

// A list is a table of how things are now: a column for each label, and then one
// for each query, which its legend names.
type list struct {
	title, about, unit string
	labels             []string
	queries            []query
}

type organizeOptions struct {
	Exclude map[string]bool   `json:"excludeByName"`
	Index   map[string]int    `json:"indexByName"`
	Rename  map[string]string `json:"renameByName"`
}

func (l list) at(id, width uint32) cog.Builder[dashboard.Panel] {
	organize := organizeOptions{map[string]bool{"Time": true}, map[string]int{}, map[string]string{}}
	for i, label := range l.labels {
		organize.Index[label] = i
	}
	var targets []cog.Builder[variants.Dataquery]
	for i, q := range l.queries {
		targets = append(targets, target(i, q).Instant().Format(prometheus.PromQueryFormatTable))
		column := "Value"
		if len(l.queries) > 1 {
			column += " #" + refID(i)
		}
		organize.Index[column], organize.Rename[column] = len(l.labels)+i, q.legend
	}
	builder := table.NewPanelBuilder().Id(id).Span(width).Height(8).
		Title(l.title).Description(l.about).Datasource(source).Filterable(true).
		Targets(targets).
		WithTransformation(dashboard.DataTransformerConfig{Id: "merge", Options: struct{}{}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: organize})
	// A unit on the whole table would also format the labels that look like numbers.
	return builder.OverrideByFieldType("number", []dashboard.DynamicConfigValue{{Id: "unit", Value: l.unit}})
}

func target(i int, q query) *prometheus.DataqueryBuilder {
	return prometheus.NewDataqueryBuilder().RefId(refID(i)).Datasource(source).Expr(q.expr).LegendFormat(q.legend)
}

func refID(i int) string { return string(rune('A' + i)) }
