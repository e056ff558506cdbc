package failover_test

import (
	"bytes"
	"encoding/xml"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
)

var awkwardNames = []struct{ name, shown, inDOT string }{
	{`a"] x [label="b`, `"a\"] x [label=\"b"[0]`, `\"a\\\"] x [label=\\\"b\"[0]`},
	{`\N\`, `"\\N\\"[0]`, `\"\\\\N\\\\\"[0]`},
	{"<b>&lt;{é|}", "<b>&lt;{é|}[0]", "<b>&amp;lt;{é|}[0]"},
	{"x\n\x00\xff", `"x\n\x00\xff"[0]`, `\"x\\n\\x00\\xff\"[0]`},
}

func drawAwkwardNames(t *testing.T) *bytes.Buffer {
	var b failover.Builder
	var failure failover.Failure
	for i, n := range awkwardNames {
		b.Operator(n.name, 1)
		failure.Tasks = append(failure.Tasks, failover.Task(i))
	}
	var dot bytes.Buffer
	require.NoError(t, mustPlan(t, failover.Regional{}, mustBuild(t, &b), failure).WriteDOT(&dot))
	return &dot
}

func TestDOTEscapesNames(t *testing.T) {
	dot := drawAwkwardNames(t).String()
	for _, n := range awkwardNames {
		assert.Contains(t, dot, `[label="`+n.inDOT+`",`)
		assert.Contains(t, dot, `\n`+n.inDOT+` failed"`)
	}
}

func TestGraphvizShowsNamesAsText(t *testing.T) {
	if _, err := exec.LookPath("dot"); err != nil {
		t.Skip("Graphviz is not installed")
	}
	graphviz := exec.CommandContext(t.Context(), "dot", "-Tsvg")
	graphviz.Stdin = drawAwkwardNames(t)
	svg, err := graphviz.Output()
	require.NoError(t, err)
	var picture struct {
		Texts []string `xml:"g>g>text"`
	}
	require.NoError(t, xml.Unmarshal(svg, &picture))
	assert.Len(t, picture.Texts, 3*len(awkwardNames))
	for _, n := range awkwardNames {
		assert.Contains(t, picture.Texts, n.shown)
		assert.Contains(t, picture.Texts, n.shown+" failed")
	}
}

func TestDOTDrawsTasksNotPairs(t *testing.T) {
	b := shuffle(100)
	b.Operator("c", 50)
	b.Connect("b", "c", failover.Pointwise, failover.HybridFull)
	var dot strings.Builder
	require.NoError(t, mustBuild(t, b).WriteDOT(&dot))
	assert.Equal(t, 200, strings.Count(dot.String(), "[style=dashed"))
	assert.Equal(t, 100, strings.Count(dot.String(), `[style=dotted, label="hybrid full"]`))
	assert.Contains(t, dot.String(), "t199 -> t249 ")
	assert.Equal(t, 250, strings.Count(dot.String(), "subgraph cluster_"))
	assert.NotContains(t, dot.String(), `fillcolor="#`)
}

func TestDOTReportsErrors(t *testing.T) {
	reader, closed := io.Pipe()
	require.NoError(t, reader.Close())
	assert.ErrorIs(t, mustBuild(t, shuffle(2)).WriteDOT(closed), io.ErrClosedPipe)
	assert.ErrorContains(t, failover.Plan{}.WriteDOT(io.Discard), "zero Plan")
}
