package manifest

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/finding"
)

func nested(levels int) string { return strings.Repeat("[", levels) + strings.Repeat("]", levels) }

// laughs expands to 10^12 values.
func laughs() string {
	text := "a0: &a0 lol\n"
	for i := range 12 {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
	}
	return text
}

// echoes repeats a text of 64 KiB, with too few values for the decoder's own limit.
func echoes(times int) string {
	return "a: &a " + strings.Repeat("x", 64<<10) + "\nb: [" + strings.Repeat("*a,", times) + "]\n"
}

// allocatedBy counts every byte, freed or not, so it bounds the peak, and the work too.
func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestInputPastALimitIsRefusedInLittleMemory(t *testing.T) {
	for name, test := range map[string]struct {
		text string
		want error
	}{
		"one level too many":           {pool + "a: " + nested(maxDepth+1), errTooDeep},
		"a million levels of YAML":     {pool + "a: " + nested(1e6), errTooDeep},
		"a million levels of JSON":     {`{"a": ` + nested(1e6) + "}", errTooDeep},
		"aliases of aliases":           {pool + laughs(), errTooAliased},
		"one long text, many times":    {pool + echoes(10000), errTooAliased},
		"aliases behind a JSON object": {poolJSON + "\n" + pool + echoes(10000), errTooAliased},
	} {
		t.Run(name, func(t *testing.T) {
			var in *Input
			assert.Less(t, allocatedBy(func() { in = read(t, test.text) }), uint64(128<<20))
			require.Len(t, in.Problems, 1)
			assert.Equal(t, test.want.Error(), in.Problems[0].Message)
		})
	}
}

func TestInputAtALimitIsRead(t *testing.T) {
	assert.Empty(t, read(t, pool+"a: "+nested(maxDepth)).Problems)
}

func TestTheLimitOnAliasesIsForAllDocumentsTogether(t *testing.T) {
	in := read(t, pool+echoes(10)+"---\n"+pool+echoes(250))
	require.Len(t, in.Problems, 1)
	assert.Equal(t, Problem{finding.Location{File: "<stdin>", Line: 11, Text: "apiVersion: example.com/v1"}, errTooAliased.Error()},
		in.Problems[0])
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestEndlessInputIsRefusedInBoundedMemory(t *testing.T) {
	var err error
	assert.Less(t, allocatedBy(func() { _, err = Read(Sources{Paths: []string{"-"}, Stdin: endless{}}) }), uint64(6*MaxSize))
	assert.EqualError(t, err, "<stdin>: the input is larger than the limit of 64 MiB")
}

func TestTheLimitOnSizeIsForAllFilesTogether(t *testing.T) {
	inFolder(t, map[string]string{"a.yaml": pool, "b.yaml": ""})
	require.NoError(t, os.Truncate("b.yaml", MaxSize))
	_, err := Read(Sources{Paths: []string{"."}})
	assert.ErrorIs(t, err, errTooLarge)
}

func TestAKustomizationIsHeldToTheLimitsBeforeItIsBuilt(t *testing.T) {
	inFolder(t, map[string]string{"kustomization.yaml": "resources: [a.yaml]", "a.yaml": pool + echoes(300)})
	_, err := Read(Sources{Kustomizations: []string{"."}})
	require.ErrorIs(t, err, errTooAliased)
	require.ErrorContains(t, err, "a.yaml:1")

	require.NoError(t, os.Truncate("a.yaml", MaxSize))
	_, err = Read(Sources{Kustomizations: []string{"."}})
	assert.ErrorIs(t, err, errTooLarge)
}
