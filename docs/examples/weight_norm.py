"""A section of the report: how far does the weights' norm fall from its peak before a run groks?"""

from groksweep import Section, Settings, Study, grid


def norm_at_grok(results):
    rows = results.histories().merge(results.runs[["run_id", "grok_epoch"]])
    peak = rows.groupby(["arm", "seed"])["weight_norm"].max()
    at_grok = rows[rows["epoch"] == rows["grok_epoch"]].set_index(["arm", "seed"])["weight_norm"]
    share = (at_grok / peak).dropna().rename("share of the peak")

    section = Section("The weights' norm")
    section.text("Runs that have not grokked are in the figure alone.")
    section.table("Norm at the grok epoch", share.groupby("arm").agg(["count", "median"]))
    curves = rows.pivot_table("weight_norm", index="epoch", columns="arm")
    section.figure(curves.plot(ylabel="norm"), "The mean over the seeds that are still training.")
    if len(share):
        section.finding(f"Runs grok at {share.min():.0%} to {share.max():.0%} of their peak norm.")
    return section


STUDY = Study(
    name="weight_norm",
    base=Settings(lr=0.003).changed({"p": 53, "width": 64, "mlp_width": 256}),
    arms=grid(weight_decay=[1, 3]),
    seeds=range(3),
    analyses=(norm_at_grok,),
)
