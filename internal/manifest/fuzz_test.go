package manifest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/internal/finding"
)

func FuzzRead(f *testing.F) {
	for _, form := range forms {
		f.Add(form.text)
	}
	for _, fault := range faults {
		f.Add(fault.text)
	}
	f.Add(pool + laughs())
	f.Fuzz(func(t *testing.T, text string) {
		inFile := func(at finding.Location) {
			assert.True(t, at.Line > 0 || at.Built, at)
			assert.LessOrEqual(t, at.Line, strings.Count(text, "\n")+1)
		}
		in := read(t, text)
		for _, problem := range in.Problems {
			assert.NotEmpty(t, problem.Message)
			inFile(problem.Location)
		}
		for _, d := range in.Documents {
			assert.NotEmpty(t, d.Object.DeepCopy().GetKind())
			inFile(d.Location())
			if at, found := d.Locate("spec", "disks", "0", "size"); found {
				inFile(at)
			}
		}
	})
}
