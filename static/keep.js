// A live page's refresh leaves alone what is marked data-keep, because the browser has filled it in.
{
  const { callbacks } = Idiomorph.defaults;
  const mayMorph = callbacks.beforeNodeMorphed;
  callbacks.beforeNodeMorphed = (node, ...rest) => !node.matches?.("[data-keep]") && mayMorph(node, ...rest);
}
