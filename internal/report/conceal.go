package report

import (
	"encoding/json"
	"fmt"
	"regexp"
	"sync"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/secrets"
	"github.com/capiguard/capiguard/internal/text"
)

// maxValue keeps a long value on one line.
const maxValue = 80

// Conceal is the one step from what a run has found to what may be printed, in every format: a report ends up in
// a CI log or a pull request. It spells out the values of the plan that may be shown, and takes the others out of messages
// and lines of source. IsPublished reports whether free-form text is no secret, and may be nil.
func (r *Report) Conceal(isPublished func(string) bool) {
	// Most objects of a large fleet have nothing to conceal.
	redactor := sync.OnceValue(func() *secrets.Redactor {
		known := secrets.NewRedactor(r.Sources...)
		known.IsPublished = isPublished
		return known
	})
	concealFindings := func(findings []finding.Finding) {
		for i, f := range findings {
			findings[i].Message, findings[i].Excuse = redactor().Message(f.Message), redactor().Message(f.Excuse)
			findings[i].Location = concealLine(f.Location, redactor)
		}
	}
	concealFindings(r.Findings)
	for i := range r.Objects {
		o := &r.Objects[i]
		concealFindings(o.Findings)
		o.Location = concealLine(o.Location, redactor)
		if o.Change == nil {
			continue
		}
		for j, value := range o.Change.Values {
			o.Change.Values[j].From, o.Change.Values[j].To = value.Before.shown(redactor()), value.After.shown(redactor())
		}
	}
	for i, skipped := range r.Skipped {
		if skipped.Reason == SkippedDryRun {
			r.Skipped[i].Name = redactor().Message(skipped.Name)
		}
	}
}

// typeLine is the line at which nearly every object starts.
var typeLine = regexp.MustCompile(`^(apiVersion: [\w.-]*/?v\d\w*|kind: [A-Z]\w+)$`)

func concealLine(at *finding.Location, redactor func() *secrets.Redactor) *finding.Location {
	if at == nil || at.Text == "" || typeLine.MatchString(at.Text) {
		return at
	}
	concealed := *at
	concealed.Text = redactor().Line(at.Text)
	return &concealed
}

// Side is one of the two values of a field that differs, as it was found.
type Side struct {
	// Value is nil where the field is not set.
	Value any
	Class secrets.Class
}

func (s Side) shown(redactor *secrets.Redactor) string {
	if s.Value == nil {
		return ""
	}
	if !redactor.Shows(fmt.Sprint(s.Value), s.Class) {
		return secrets.Hidden
	}
	if note, isNote := s.Value.(Note); isNote {
		return string(note)
	}
	encoded, _ := json.Marshal(s.Value) // It was decoded from JSON.
	return text.Clip(string(encoded), maxValue)
}

// Note is a [Side]'s value that is printed as it is, and not as JSON.
type Note string
