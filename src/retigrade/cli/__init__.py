"""The command line: parse, call, show. Commands import their work late, so that --help is instant."""
