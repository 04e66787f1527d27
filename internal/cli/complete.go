package cli

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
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

// completer offers what is in the cluster. Where it cannot read, it offers nothing and says nothing.
type completer struct{ *session }

func addCompletion(root *cobra.Command, s *session) {
	c := completer{s}
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	arguments := map[string]cobra.CompletionFunc{
		"check": c.targets(ownersAndClusters), "status": c.targets(ownersAndClusters), "history": c.targets(recorded),
		"undo": c.targets(recorded), "diff": c.diffArguments,
	}
	files := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	folders := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	flags := map[string]cobra.CompletionFunc{
		"revision": c.revisions, "to-revision": c.revisions, "namespace": c.namespaces, "stand-in-namespace": c.namespaces,
		"context":   c.fromKubeconfig(func(config clientcmdapi.Config) []string { return slices.Sorted(maps.Keys(config.Contexts)) }),
		"cluster":   c.fromKubeconfig(func(config clientcmdapi.Config) []string { return slices.Sorted(maps.Keys(config.Clusters)) }),
		"user":      c.fromKubeconfig(func(config clientcmdapi.Config) []string { return slices.Sorted(maps.Keys(config.AuthInfos)) }),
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

func offer(candidates []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return slices.DeleteFunc(candidates, func(candidate string) bool { return !strings.HasPrefix(candidate, typed) }), cobra.ShellCompDirectiveNoFileComp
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
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		resource, _, joined := strings.Cut(typed, "/")
		prefix := resource + "/"
		switch {
		case len(args) == 0 && !joined:
			var types []string
			for _, kind := range kinds {
				types = append(types, cobra.CompletionWithDesc(spellings(kind)[0]+"/", kind.Kind))
			}
			types, directive := offer(types, typed)
			return types, directive | cobra.ShellCompDirectiveNoSpace
		case len(args) == 1 && !strings.Contains(args[0], "/"):
			resource, prefix = args[0], ""
		case len(args) > 0:
			return offer(nil, typed)
		}
		kind, known := kindNamed(resource, kinds)
		if !known {
			return offer(nil, typed)
		}
		return offer(c.names(cmd.Context(), kind, prefix), typed)
	}
}

func (c completer) diffArguments(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if _, numbers, err := parseTarget(args, recorded); err == nil && len(numbers) < 2 {
		return c.revisions(cmd, args, typed)
	}
	return c.targets(recorded)(cmd, args, typed)
}

// revisions are those of the owner in args, the newest first.
func (c completer) revisions(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	t, _, err := parseTarget(args, recorded)
	if err != nil || !c.connected() {
		return offer(nil, typed)
	}
	object, err := c.openHistory(cmd.Context(), t)
	if err != nil || object.Err != nil {
		return offer(nil, typed)
	}
	var numbers []string
	for _, entry := range object.History.Revisions {
		about := strings.TrimSuffix(string(entry.Effect)+": "+entry.Cause, ": ")
		numbers = append(numbers, cobra.CompletionWithDesc(strconv.FormatInt(entry.Revision, 10), text.Clip(text.Line(about), 60)))
	}
	numbers, directive := offer(numbers, typed)
	return numbers, directive | cobra.ShellCompDirectiveKeepOrder
}

func (c completer) namespaces(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return offer(c.names(cmd.Context(), capi.Namespace, ""), typed)
}

func (c completer) fromKubeconfig(names func(clientcmdapi.Config) []string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		config, err := c.flags.ToRawKubeConfigLoader().RawConfig()
		if err != nil {
			return offer(nil, typed)
		}
		return offer(slices.DeleteFunc(names(config), func(name string) bool { return name != text.Escape(name) }), typed)
	}
}
