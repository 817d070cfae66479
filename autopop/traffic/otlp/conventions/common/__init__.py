"""What the conventions share. Each reports what it finds to a `SpanBuilder`, which uses the rest."""
