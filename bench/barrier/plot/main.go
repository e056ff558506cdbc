// Plot draws the README's figure from three runs of the barrier benchmark.
//
//	for mode in aligned classic debloat; do go run ./barrier -remote -mode $mode >$mode.jsonl & done; wait
//	go run ./barrier/plot aligned.jsonl classic.jsonl debloat.jsonl >../docs/images/barrier-delay.svg
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"image/color"
	"io"
	"os"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

const drop, end = 30, 80 // seconds into a run

// The background is transparent, so each colour has to stand out from both white and near black.
var (
	ink   = color.RGBA{0x76, 0x7e, 0x89, 0xff}
	faint = color.NRGBA{0x76, 0x7e, 0x89, 0x48}
	looks = map[string]struct {
		name   string
		colour color.Color
		glyph  draw.GlyphDrawer
	}{
		"aligned": {"debloating off", color.RGBA{0xe0, 0x50, 0x48, 0xff}, draw.BoxGlyph{}},
		"classic": {"classic (Flink's rule)", color.RGBA{0xb8, 0x82, 0x0c, 0xff}, draw.PyramidGlyph{}},
		"debloat": {"adaptive", color.RGBA{0x2f, 0x81, 0xf7, 0xff}, draw.CircleGlyph{}},
	}
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "plot:", err)
		os.Exit(1)
	}
}

func run(paths []string, out io.Writer) error {
	if len(paths) == 0 {
		return errors.New("name the files that hold the benchmark's output")
	}
	p, err := newFrame()
	if err != nil {
		return err
	}
	for _, path := range paths {
		if err := addRun(p, path); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	svg, err := p.WriterTo(640, 290, "svg")
	if err != nil {
		return err
	}
	var text strings.Builder
	if _, err := svg.WriteTo(&text); err != nil {
		return err
	}
	// Few browsers have the font that the layout was made for. Arial has the same widths.
	_, err = io.WriteString(out, strings.ReplaceAll(text.String(), "Liberation Sans;", "Liberation Sans,Arial,sans-serif;"))
	return err
}

func newFrame() (*plot.Plot, error) {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	p := plot.New()
	p.BackgroundColor = nil
	p.X.Label.Text, p.Y.Label.Text = "time (s)", "barrier delay (s)"
	p.X.Min, p.X.Max, p.X.Tick.Marker = 0, end+1, ticks(0, 10, 20, 30, 40, 50, 60, 70, 80)
	p.Y.Min, p.Y.Max, p.Y.Tick.Marker = 0.1, 100, ticks(0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)
	p.Y.Scale = plot.LogScale{}
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Color, axis.Tick.Color, axis.Tick.Label.Color, axis.Label.TextStyle.Color = ink, ink, ink, ink
		axis.Tick.Label.Font.Size, axis.Label.TextStyle.Font.Size = 12, 13
	}
	p.Legend.Top, p.Legend.Left, p.Legend.XOffs, p.Legend.Padding = true, true, 8, 3
	p.Legend.TextStyle.Color, p.Legend.TextStyle.Font.Size = ink, 13

	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, faint
	mark, err := plotter.NewLine(plotter.XYs{{X: drop, Y: p.Y.Min}, {X: drop, Y: p.Y.Max}})
	if err != nil {
		return nil, err
	}
	mark.Color, mark.Dashes = ink, []vg.Length{4, 3}
	note, err := plotter.NewLabels(plotter.XYLabels{
		XYs: plotter.XYs{{X: drop + 1, Y: 0.13}}, Labels: []string{"the sinks slow down tenfold"},
	})
	if err != nil {
		return nil, err
	}
	note.TextStyle[0].Color, note.TextStyle[0].Font.Size = ink, 12
	p.Add(grid, mark, note)
	return p, nil
}

func ticks(values ...float64) (marks plot.ConstantTicks) {
	for _, v := range values {
		marks = append(marks, plot.Tick{Value: v, Label: fmt.Sprint(v)})
	}
	return marks
}

func addRun(p *plot.Plot, path string) error {
	mode, delays, err := readRun(path)
	if err != nil {
		return err
	}
	look, ok := looks[mode]
	if !ok {
		return fmt.Errorf("its summary has the mode %q, want aligned, classic or debloat", mode)
	}
	// Each checkpoint is a mark at its start, and a step for as long as it takes.
	var steps plotter.XYs
	for _, d := range delays {
		steps = append(steps, d, plotter.XY{X: d.X + d.Y, Y: d.Y})
	}
	line, err := plotter.NewLine(steps)
	if err != nil {
		return err
	}
	points, err := plotter.NewScatter(delays)
	if err != nil {
		return err
	}
	line.Color, line.Width = look.colour, 1.5
	points.Color, points.Shape, points.Radius = look.colour, look.glyph, 2.6
	p.Add(line, points)
	p.Legend.Add(look.name, line, points)
	return nil
}

func readRun(path string) (mode string, delays plotter.XYs, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	for lines := json.NewDecoder(file); lines.More(); {
		var line struct {
			Type, Mode     string
			At, DurationMs float64
		}
		if err := lines.Decode(&line); err != nil {
			return "", nil, err
		}
		switch line.Type {
		case "checkpoint":
			// The axis is logarithmic, and has no zero.
			delays = append(delays, plotter.XY{X: line.At / 1000, Y: max(line.DurationMs, 1) / 1000})
		case "summary":
			mode = line.Mode
		}
	}
	return mode, delays, nil
}
