package headrace

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReadmeSnippetRuns(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```go\r?\n(.*?)```.*?```text\r?\n(.*?)```").FindSubmatch(readme)
	require.NotNil(t, blocks, "the README has a program and its output")

	program := filepath.Join(t.TempDir(), "main.go")
	require.NoError(t, os.WriteFile(program, blocks[1], 0o600))
	output, err := exec.CommandContext(t.Context(), "go", "run", program).CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Equal(t, strings.Fields(string(blocks[2])), strings.Fields(string(output)))
}

func TestManualLinksLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	for _, page := range pages {
		require.Contains(t, string(readme), "("+filepath.ToSlash(page)+")", "the README lists every page")
	}

	code, link := regexp.MustCompile("(?s)```.*?```|`[^`]*`"), regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`)
	for _, page := range append(pages, "README.md", "CONTRIBUTING.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, match := range link.FindAllSubmatch(code.ReplaceAll(text, nil), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), string(match[1])))
			require.NoError(t, err, "linked from %s", page)
		}
	}
}
