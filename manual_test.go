package headrace

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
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

func TestExcerptsAreFromProgramsThatCompile(t *testing.T) {
	squeezed := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return strings.Join(strings.Fields(string(text)), " ")
	}
	programs := squeezed("examples/tutorial/words/words.go") + squeezed("examples/tutorial/main.go") + squeezed("examples/cluster/tutorial/main.go")
	for _, page := range []string{"README.md", "docs/tutorial.md"} {
		blocks := regexp.MustCompile("```go (.*?) ```").FindAllStringSubmatch(squeezed(page), -1)
		require.NotEmpty(t, blocks)
		for _, block := range blocks {
			require.True(t, strings.HasPrefix(block[1], "package main") || strings.Contains(programs, block[1]), "%s: %s", page, block[1])
		}
	}
}

func TestManualLinksLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	for _, page := range pages {
		require.Contains(t, string(readme), "("+filepath.ToSlash(page)+")", "the README lists every page")
	}

	code, link := regexp.MustCompile("(?s)```.*?```|`[^`]*`"), regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	for _, page := range append(pages, "README.md", "CONTRIBUTING.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, match := range link.FindAllSubmatch(code.ReplaceAll(text, nil), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(string(match[1]), filepath.Base(page)))
			_, err := os.Stat(target)
			if assert.NoError(t, err, "linked from %s", page) && len(match[2]) > 0 {
				assert.Contains(t, anchors(t, target), string(match[2]), "%s, linked from %s", target, page)
			}
		}
	}
}

func anchors(t *testing.T, page string) (names []string) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*?)\r?$`).FindAllStringSubmatch(string(text), -1) {
		name := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(name, " ", "-"))
	}
	return names
}
