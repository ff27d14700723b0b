import { LabIcon, ReactWidget } from "@jupyterlab/ui-components";
import { Signal } from "@lumino/signaling";
import React from "react";

import { SidebarModel } from "./model";
import { SidebarView } from "./view/sidebar";

/** It shows a graph with one edge cut. */
export const icon = new LabIcon({
  name: "autograd-magic:graph",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <g class="jp-icon3 jp-icon-selectable" fill="#616161">
      <circle cx="5" cy="5" r="3.2"/><circle cx="5" cy="19" r="3.2"/><circle cx="19" cy="19" r="3.2"/>
      <path d="M4 6h2v12H4zM6 18h12v2H6zM6.4 5l3.9 3.9-1.4 1.4L5 6.4zM15.1 13.7l3.9 3.9-1.4 1.4-3.9-3.9z"/>
      <path d="M19.5 3.1l1.4 1.4L10.5 14.9l-1.4-1.4z"/>
    </g>
  </svg>`,
});

/** The tab in the right sidebar. It shows the model of the notebook in front. */
export class SidebarPanel extends ReactWidget {
  private model: SidebarModel | null = null;

  constructor() {
    super();
    this.id = "autograd-magic";
    this.title.icon = icon;
    this.title.caption = "Autograd";
    this.addClass("agm-sidebar");
  }

  follow(model: SidebarModel | null): void {
    if (this.model) Signal.disconnectBetween(this.model, this);
    this.model?.setShown(false);
    this.model = model;
    model?.changed.connect(() => this.redraw(), this);
    this.tellModel(this.isVisible);
  }

  protected render(): React.JSX.Element {
    return <SidebarView model={this.model} />;
  }

  protected override onAfterShow(): void {
    this.tellModel(true);
  }

  protected override onAfterHide(): void {
    this.tellModel(false);
  }

  protected override onAfterAttach(): void {
    this.tellModel(this.isVisible);
  }

  private tellModel(shown: boolean): void {
    this.model?.setShown(shown);
    this.redraw();
  }

  private redraw(): void {
    const hasFindings = this.model?.results.some((result) => result.card.findings.length && !result.outdated);
    this.title.className = hasFindings ? "agm-has-findings" : "";
    if (this.isVisible) this.update();
  }
}
