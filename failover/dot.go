package failover

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
)

// WriteDOT draws the graph in Graphviz's DOT language, with a box around each
// region. Pipelined edges are solid, blocking ones dashed, and the others dotted
// and labelled. Where many tasks read many, the arrows meet in a point, so the
// output grows with the tasks and not with their pairs.
func (g *Graph) WriteDOT(w io.Writer) error { return Plan{graph: g}.WriteDOT(w) }

// WriteDOT draws the plan's graph as [Graph.WriteDOT] does, with the restarting
// tasks in colour and each region's reason above it.
func (p Plan) WriteDOT(w io.Writer) error {
	if p.graph == nil {
		return errors.New("failover: cannot draw the zero Plan")
	}
	out := bufio.NewWriter(w) // keeps the first error for Flush
	fmt.Fprint(out, `digraph job {
	graph [rankdir=LR, fontname=Helvetica, fontsize=11, style=rounded, color=gray60]
	node [shape=box, style=filled, fillcolor=white, fontname=Helvetica, fontsize=12]
	edge [fontname=Helvetica, fontsize=10, arrowsize=0.7]
`)
	p.drawRegions(out)
	for id := range p.graph.edges {
		drawEdge(out, id, &p.graph.edges[id])
	}
	fmt.Fprintln(out, "}")
	return out.Flush()
}

var ruleColours = [...]string{Failed: "#f4a6a0", Needed: "#fbd38d", Consumes: "#b3d4f5", WholeJob: "#d9d9d9"}

func (p Plan) drawRegions(out io.Writer) {
	g, reasons := p.graph, maps.Collect(p.Reasons())
	restarts := make([]bool, g.NumTasks())
	for _, t := range p.tasks {
		restarts[t] = true
	}
	for r := range Region(g.NumRegions()) {
		label := fmt.Sprint("region ", r)
		reason, planned := reasons[r]
		if planned {
			label += `\n` + dotText.Replace(reason.String())
		}
		fmt.Fprintf(out, "\tsubgraph cluster_%d {\n\t\tlabel=\"%s\"\n", r, label)
		for t := range g.Tasks(r) {
			var fill string
			if restarts[t] {
				fill = fmt.Sprintf(", fillcolor=%q", ruleColours[reason.Rule])
			}
			fmt.Fprintf(out, "\t\tt%d [label=\"%s\"%s]\n", t, dotText.Replace(g.Name(t)), fill)
		}
		fmt.Fprintln(out, "\t}")
	}
}

// dotText escapes what Graphviz interprets in a quoted label: the quote,
// sequences such as \N, and HTML entities.
var dotText = strings.NewReplacer(`"`, `\"`, `\`, `\\`, `&`, `&amp;`)

func drawEdge(out io.Writer, id int, e *edge) {
	style, label := "solid", ""
	if e.exchange == Blocking {
		style = "dashed"
	} else if e.exchange != Pipelined {
		style, label = "dotted", fmt.Sprintf(", label=%q", e.exchange)
	}
	for link := range e.links {
		producers, consumers := e.span(producing, link), e.span(consuming, link)
		if producers.Len == 1 || consumers.Len == 1 {
			for from := range producers.Tasks() {
				for to := range consumers.Tasks() {
					fmt.Fprintf(out, "\tt%d -> t%d [style=%s%s]\n", from, to, style, label)
				}
			}
			continue
		}
		fmt.Fprintf(out, "\te%d [shape=point, fillcolor=black]\n", id)
		for from := range producers.Tasks() {
			fmt.Fprintf(out, "\tt%d -> e%d [style=%s, arrowhead=none]\n", from, id, style)
		}
		for to := range consumers.Tasks() {
			fmt.Fprintf(out, "\te%d -> t%d [style=%s%s]\n", id, to, style, label)
		}
	}
}
