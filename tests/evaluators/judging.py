from autopop.evaluators import KINDS


def judge(kind, settings=None, /, **values):
    return KINDS[kind].model_validate(settings or {}).judge(values)
