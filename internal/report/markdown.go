package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/text"
)

// maxComment stays under the 65,536 characters that GitHub allows a comment.
const maxComment = 60000

// section is a list in a comment. Its first few items are in view, and the rest are folded.
type section struct {
	heading string
	items   []string
	inView  int
}

// Markdown prints the report as a comment for a pull request. What is deleted and replaced comes first.
func (r *Report) Markdown(w io.Writer) error {
	deleted, changes := r.changeItems()
	found, repeated := r.findingItems()
	var (
		losses   = &section{"Deleted", deleted, 20}
		rollouts = &section{"Replaced", r.rolloutItems(), 5}
		causes   = &section{"What differs in those", r.causeItems(), 5}
		findings = &section{"Findings", found, 5}
		repeats  = &section{"More warnings of those reasons", repeated, 0}
		others   = &section{"Every change", changes, 0}
		skipped  = &section{"Not checked", r.skippedSentences(code), 0}
	)
	head := "### capiguard check\n\n" + strings.Join(r.totals(), "\n\n") + "\n"
	if sentence := r.Plan.rolloutSentence(); sentence != "" {
		head += "\n" + sentence + "\n"
	}

	if slices.ContainsFunc(r.Skipped, func(s Skipped) bool { return s.Reason == SkippedSilenced }) {
		skipped.inView = 1 // That sentence comes first, and an annotation must not hide an error from the reviewer.
	}
	if offline := r.offlineSentence(code); offline != "" {
		head += "\n" + offline + "\n"
	}

	// Each section may take half of the room that is left, so the most important come first here.
	room, printed := maxComment-len(head), map[*section]string{}
	for _, s := range []*section{losses, findings, skipped, rollouts, causes, repeats, others} {
		printed[s] = s.within(room / 2)
		room -= len(printed[s])
	}
	_, err := io.WriteString(w,
		head+printed[losses]+printed[rollouts]+printed[causes]+printed[findings]+printed[repeats]+printed[others]+printed[skipped])
	return err
}

// within prints a section in about as many bytes as there is room for.
func (s *section) within(room int) string {
	if len(s.items) == 0 {
		return ""
	}
	var out strings.Builder
	label, end := fmt.Sprintf("%s (%d)", s.heading, len(s.items)), ""
	if s.inView > 0 {
		out.WriteString("\n#### " + s.heading + "\n\n")
		label = fmt.Sprintf("%d more", len(s.items)-s.inView)
	}
	for i, item := range s.items {
		if i == s.inView {
			out.WriteString("\n<details><summary>" + label + "</summary>\n\n")
			end = "\n</details>\n"
		}
		if out.Len()+len(item) > room {
			fmt.Fprintf(&out, "- and %d more, which do not fit in a comment\n", len(s.items)-i)
			break
		}
		out.WriteString("- " + item + "\n")
	}
	return out.String() + end
}

// changeItems has each object that is deleted or loses Machines, Clusters first, and then all that change.
func (r *Report) changeItems() (deleted, all []string) {
	var clusters []string
	for _, o := range r.Objects {
		if !o.Change.Matters() {
			continue
		}
		item := code(o.Title()) + " " + code(o.Change.String())
		if o.Verdict == "Denied" {
			item = "**denied** " + item
		}
		if o.loss() != "" && o.Kind == "Cluster" && o.Part == "" {
			clusters = append(clusters, item)
		} else if o.loss() != "" {
			deleted = append(deleted, item)
		}
		for _, detail := range o.Change.Details() {
			item += "\n  - " + code(detail)
		}
		all = append(all, item)
	}
	return append(clusters, deleted...), all
}

func (r *Report) rolloutItems() (items []string) {
	if r.Plan != nil {
		for _, rollout := range r.Plan.Rollouts {
			items = append(items, code(rollout.String()))
		}
	}
	return items
}

// causeItems has each value that differs in the objects that roll, once, the commonest first. The
// new name of a template is left out: it is another in each cluster, and what differs in the template is there.
func (r *Report) causeItems() (items []string) {
	counts := map[string]int{}
	for _, o := range r.Objects {
		if !o.Change.Replaces() {
			continue
		}
		showsTemplate := slices.ContainsFunc(o.Change.Values, func(value Value) bool { return value.Kind != "" })
		for _, value := range o.Change.Values {
			if !showsTemplate || !strings.HasSuffix(value.Field, "Ref.name") {
				counts[value.String()]++
			}
		}
	}
	commonestFirst := func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) }
	for _, value := range slices.SortedFunc(maps.Keys(counts), commonestFirst) {
		items = append(items, code(value)+" in "+text.Count(counts[value], "object"))
	}
	return items
}

// findingItems has the worst first. Of the warnings of one reason it has the first, with their number, and the rest are repeats.
func (r *Report) findingItems() (items, repeats []string) {
	counts, seen := map[finding.Reason]int{}, map[finding.Reason]bool{}
	for _, f := range r.titled(finding.Warning) {
		counts[f.Reason]++
	}
	for _, f := range r.titled(finding.Severities...) {
		item := fmt.Sprintf("**%s** %s", f.Severity, code(f.Message))
		if f.Location != nil {
			item += "\n  - at " + code(f.Location.String())
			if f.Location.Text != "" {
				item += ": " + code(f.Location.Text)
			}
		}
		switch {
		case f.Severity != finding.Warning || counts[f.Reason] == 1:
			items = append(items, item)
		case seen[f.Reason]:
			repeats = append(repeats, item)
		default:
			seen[f.Reason] = true
			items = append(items, fmt.Sprintf("%s\n  - and %d more of %s", item, counts[f.Reason]-1, code(string(f.Reason))))
		}
	}
	return items, repeats
}

// maxSpan keeps a fence under 80 backticks, past which GitHub sees no code span:
// it takes 3,160 characters to hold a run of every shorter length.
const maxSpan = 3000

var backticks = regexp.MustCompile("`+")

// code is a code span, the one place where Markdown takes no markup, link or @mention.
func code(s string) string {
	s = text.Clip(text.Escape(s), maxSpan)
	runs, fence := backticks.FindAllString(s, -1), "`"
	for slices.Contains(runs, fence) {
		fence += "`"
	}
	if runs != nil {
		s = " " + s + " "
	}
	return fence + s + fence
}
