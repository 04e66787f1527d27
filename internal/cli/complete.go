package cli

import (
	"context"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/text"
)

// completionTimeout bounds each request, since the user's shell hangs meanwhile.
const completionTimeout = "3s"

// Args returns the arguments for Main. kubectl completes a plugin's arguments by
// running kubectl_complete-NAME, so under that name, through a link, we complete.
func Args(argv []string) []string {
	if filepath.Base(argv[0]) == "kubectl_complete-capiguard" {
		return append([]string{cobra.ShellCompRequestCmd}, argv[1:]...)
	}
	return argv[1:]
}

type directive = cobra.ShellCompDirective

const noFiles = cobra.ShellCompDirectiveNoFileComp

// completer offers what is in the cluster. Where it cannot read, it offers nothing and says nothing.
type completer struct{ *session }

func addCompletion(root *cobra.Command, s *session) {
	c := completer{s}
	root.CompletionOptions.SetDefaultShellCompDirective(noFiles)
	arguments := map[string]cobra.CompletionFunc{
		"check": c.targets(ownersAndClusters), "status": c.targets(ownersAndClusters), "history": c.targets(recorded),
		"undo": c.targets(recorded), "diff": c.diffArguments,
	}
	files := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	folders := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	flags := map[string]cobra.CompletionFunc{
		"revision": c.revisions, "to-revision": c.revisions, "namespace": c.namespaces, "stand-in-namespace": c.namespaces,
		"context": c.inKubeconfig("context"), "cluster": c.inKubeconfig("cluster"), "user": c.inKubeconfig("user"),
		"filename":  cobra.FixedCompletions([]string{"yaml", "yml", "json"}, cobra.ShellCompDirectiveFilterFileExt),
		"kustomize": folders, "cache-dir": folders,
		"kubeconfig": files, "certificate-authority": files, "client-certificate": files, "client-key": files,
	}
	for _, cmd := range append(root.Commands(), root) {
		cmd.ValidArgsFunction = arguments[cmd.Name()]
		for name, complete := range flags {
			_ = cmd.RegisterFlagCompletionFunc(name, complete) // It fails for the flags that this command lacks.
		}
	}
}

func (c completer) connected() bool {
	if *c.flags.Timeout == "0" {
		*c.flags.Timeout = completionTimeout
	}
	return c.connect() == nil
}

func matching(candidates []string, typed string) []string {
	return slices.DeleteFunc(candidates, func(candidate string) bool { return !strings.HasPrefix(candidate, typed) })
}

// names are those of a kind in the session's namespace, each after a prefix.
func (c completer) names(ctx context.Context, kind schema.GroupVersionKind, prefix string) (names []string) {
	list := capi.MetadataList(kind)
	if c.connected() && c.client.List(ctx, list, client.InNamespace(c.namespace)) == nil {
		for _, object := range list.Items {
			names = append(names, prefix+object.Name)
		}
	}
	return names
}

// targets completes TYPE/NAME, and the NAME of TYPE NAME.
func (c completer) targets(kinds []schema.GroupVersionKind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, directive) {
		resource, _, joined := strings.Cut(typed, "/")
		prefix := resource + "/"
		switch {
		case len(args) == 0 && !joined:
			var types []string
			for _, kind := range kinds {
				types = append(types, cobra.CompletionWithDesc(spellings(kind)[0]+"/", kind.Kind))
			}
			return matching(types, typed), noFiles | cobra.ShellCompDirectiveNoSpace
		case len(args) == 1 && !strings.Contains(args[0], "/"):
			resource, prefix = args[0], ""
		case len(args) > 0:
			return nil, noFiles
		}
		kind, known := kindNamed(resource, kinds)
		if !known {
			return nil, noFiles
		}
		return matching(c.names(cmd.Context(), kind, prefix), typed), noFiles
	}
}

func (c completer) diffArguments(cmd *cobra.Command, args []string, typed string) ([]string, directive) {
	if _, numbers, err := parseTarget(args, recorded); err == nil && len(numbers) < 2 {
		return c.revisions(cmd, args, typed)
	}
	return c.targets(recorded)(cmd, args, typed)
}

// revisions are those of the owner in args, the newest first.
func (c completer) revisions(cmd *cobra.Command, args []string, typed string) ([]string, directive) {
	t, _, err := parseTarget(args, recorded)
	if err != nil || !c.connected() {
		return nil, noFiles
	}
	object, err := c.openHistory(cmd.Context(), t)
	if err != nil || object.Err != nil {
		return nil, noFiles
	}
	var numbers []string
	for _, entry := range object.History.Revisions {
		about := strings.TrimSuffix(string(entry.Effect)+": "+entry.Cause, ": ")
		numbers = append(numbers, cobra.CompletionWithDesc(strconv.FormatInt(entry.Revision, 10), text.Clip(text.Line(about), 60)))
	}
	return matching(numbers, typed), noFiles | cobra.ShellCompDirectiveKeepOrder
}

func (c completer) namespaces(cmd *cobra.Command, _ []string, typed string) ([]string, directive) {
	return matching(c.names(cmd.Context(), capi.Namespace, ""), typed), noFiles
}

func (c completer) inKubeconfig(section string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]string, directive) {
		config, _ := c.flags.ToRawKubeConfigLoader().RawConfig()
		names := slices.Sorted(map[string]iter.Seq[string]{
			"context": maps.Keys(config.Contexts), "cluster": maps.Keys(config.Clusters), "user": maps.Keys(config.AuthInfos),
		}[section])
		return matching(slices.DeleteFunc(names, func(name string) bool { return name != text.Escape(name) }), typed), noFiles
	}
}
