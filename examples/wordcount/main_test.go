package main

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/headrace/headrace/restart"
)

func wordcount(t *testing.T, stdin io.Reader, args ...string) (stdout, stderr string, err error) {
	var out, status strings.Builder
	synctest.Test(t, func(t *testing.T) {
		var opts options
		if opts, err = parseFlags(args); err == nil {
			err = run(t.Context(), opts, stdin, &out, log.New(&status, "", 0))
		}
	})
	return out.String(), status.String(), err
}

// model returns the lines of output for some texts.
func model(texts ...string) (lines []string) {
	seen := map[string]int{}
	for _, word := range strings.FieldsFunc(strings.Join(texts, " "), func(r rune) bool { return r == ' ' || '\t' <= r && r <= '\r' }) {
		seen[word]++
	}
	for _, word := range slices.SortedFunc(maps.Keys(seen), func(a, b string) int {
		return cmp.Or(seen[b]-seen[a], strings.Compare(a, b))
	}) {
		lines = append(lines, fmt.Sprintf("%d\t%s\n", seen[word], word))
	}
	return lines
}

func randomText(seed uint64, size int) string {
	const alphabet = "abcd\x00\x85\xa0\xff \t\n\v\f\r"
	random, text := rand.New(rand.NewPCG(seed, 0)), make([]byte, size)
	for i := range text {
		text[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(text)
}

func write(t *testing.T, path, text string) string {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestBuiltInText(t *testing.T) {
	out, status, err := wordcount(t, nil)
	require.NoError(t, err)
	require.Equal(t, strings.Join(model(sample)[:10], ""), out)
	require.Contains(t, status, "0 restarts, peak pool use")
}

func TestCountsAreExact(t *testing.T) {
	dir, piped := t.TempDir(), randomText(0, 40_000)
	texts := []string{piped, "", "no newline", "at the end", strings.Repeat("x", 1<<20+1), randomText(1, 100_000)}
	for i, text := range texts[1:] {
		write(t, filepath.Join(dir, fmt.Sprint(i%2), fmt.Sprint(i)), text)
	}
	want := model(texts...)
	for _, c := range []struct{ parallelism, fail, top int }{{1, 0, 0}, {2, 3, 0}, {5, 1, 1}, {3, 0, 700}} {
		out, status, err := wordcount(t, strings.NewReader(piped), "-memory=1",
			fmt.Sprint("-parallelism=", c.parallelism), fmt.Sprint("-fail=", c.fail), fmt.Sprint("-top=", c.top), dir, "-")
		require.NoError(t, err, c)
		require.True(t, out == strings.Join(want[:cmp.Or(c.top, len(want))], ""), c)
		require.Equal(t, c.fail, strings.Count(status, "simulated failure"), c)
	}
}

func TestStandardInput(t *testing.T) {
	for _, text := range []string{"", " \n", "word", randomText(2, 1000)} {
		for _, fail := range []string{"0", "2"} {
			out, status, err := wordcount(t, iotest.DataErrReader(iotest.OneByteReader(strings.NewReader(text))), "-top=0", "-fail", fail, "-")
			require.NoError(t, err)
			require.Equal(t, strings.Join(model(text), ""), out)
			require.Contains(t, status, fail+" restarts")
		}
	}
}

func TestByteOrderMarkIsNoPartOfTheText(t *testing.T) {
	// The text is long enough for a character to straddle two reads.
	text := strings.Repeat("größe \U0001d11e\r\ngröße ", 5000)
	for name, saveAs := range map[string]encoding.Encoding{
		"UTF-8":    unicode.UTF8BOM,
		"UTF-16LE": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		saved, err := saveAs.NewEncoder().String(text)
		require.NoError(t, err)
		path := write(t, filepath.Join(t.TempDir(), "file"), saved)
		for _, fail := range []string{"0", "1"} {
			out, _, err := wordcount(t, iotest.HalfReader(strings.NewReader(saved)), "-fail", fail, path, "-", path)
			require.NoError(t, err)
			require.Equal(t, "30000\tgröße\n15000\t\U0001d11e\n", out, name)
		}
	}
}

func TestBrokenStreamGivesNoCounts(t *testing.T) {
	out, status, err := wordcount(t, iotest.TimeoutReader(strings.NewReader("half of it")), "-")
	require.ErrorContains(t, err, "standard input cannot be read again")
	require.Contains(t, status, iotest.ErrTimeout.Error())
	require.Empty(t, out)
}

type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(1500 * time.Millisecond)
	return r.Reader.Read(p)
}

func TestProgress(t *testing.T) {
	_, status, err := wordcount(t, slowReader{strings.NewReader("one two\n")}, "-")
	require.NoError(t, err)
	require.Contains(t, status, "2 words so far")
}

func TestLinksAreFollowedOnlyWhenNamed(t *testing.T) {
	dir, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	write(t, filepath.Join(dir, "file"), "word")
	if err := os.Symlink(dir, link); err != nil {
		t.Skip(err)
	}
	for name, target := range map[string]string{"again": "file", "loop": ".", "dangling": "nothing"} {
		require.NoError(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	out, _, err := wordcount(t, nil, link, filepath.Join(dir, "again"))
	require.NoError(t, err)
	require.Equal(t, "2\tword\n", out)
}

func TestMissingFileIsNotRetried(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "file"), "word")
	inputs, err := findInputs([]string{path}, nil)
	require.NoError(t, err)
	require.NoError(t, os.Remove(path))

	_, status, err := wordcount(t, nil, "-fail=2", path)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, path)
	require.Empty(t, status)

	_, err = inputs[0].open(1, false)
	require.True(t, restart.IsPermanent(err), "nor is one that goes after it was listed")
}

func TestSilentStandardInputDoesNotHoldUpAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent, w := io.Pipe()
		defer w.Close()
		unreadable := input{name: "secret", reader: func() (io.ReadCloser, error) {
			time.Sleep(time.Millisecond) // until the other reader is blocked
			return nil, fs.ErrPermission
		}}
		opts, err := parseFlags([]string{"-parallelism=2"})
		require.NoError(t, err)
		start := time.Now()
		_, err = countWords(t.Context(), opts, []input{standardInput(silent), unreadable}, log.New(io.Discard, "", 0))
		require.ErrorIs(t, err, fs.ErrPermission)
		require.Less(t, time.Since(start), time.Second)
	})
}

func TestWordOverTheLimit(t *testing.T) {
	const limit = readSize + 10
	opts, err := parseFlags([]string{"-"})
	require.NoError(t, err)
	opts.Exchange.MaxRecordSize = limit
	for size, fits := range map[int]bool{limit: true, limit + 1: false, 10 * limit: false} {
		var status strings.Builder
		err := run(t.Context(), opts, strings.NewReader("a "+strings.Repeat("x", size)), io.Discard, log.New(&status, "", 0))
		if fits {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, "standard input: a word is longer than")
			require.NotContains(t, status.String(), "restarting")
		}
	}
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"-parallelism=0":            "-parallelism is 0",
		"-parallelism=1000000":      "-parallelism is 1000000",
		"-memory=0":                 "-memory is 0",
		"-memory=9007199254740993":  "-memory is 9007199254740993",
		"-fail=-1":                  "-fail is -1",
		"-top=-1":                   "-top is -1",
		"-memory=1 -parallelism=16": "raise -memory to 9",
		"-config=missing.yaml":      "missing.yaml",
		"- -":                       "named twice",
	} {
		_, _, err := wordcount(t, nil, strings.Fields(args)...)
		require.ErrorContains(t, err, want)
	}
}

func TestConfigFile(t *testing.T) {
	with := func(text string, args ...string) (string, error) {
		_, status, err := wordcount(t, nil, append(args, "-config", write(t, filepath.Join(t.TempDir(), "config.yaml"), text))...)
		return status, err
	}
	const memory = "taskmanager.memory.network.min: 8 mb\n"
	status, err := with(memory, "-fail=5")
	require.NoError(t, err)
	require.Regexp(t, "5 restarts.* of 8192 KiB", status)

	status, err = with(memory, "-memory=64")
	require.NoError(t, err)
	require.Contains(t, status, "of 65536 KiB")

	for strategy, attempts := range map[string]int{"none": 1, "fixed-delay": 2} {
		_, err = with("restart-strategy.type: "+strategy, "-fail=2")
		var gaveUp *restart.GaveUpError
		require.ErrorAs(t, err, &gaveUp)
		require.Equal(t, attempts, gaveUp.Attempt)
	}

	_, err = with("restart-strategy.type: sometimes")
	require.ErrorContains(t, err, "sometimes")
}
