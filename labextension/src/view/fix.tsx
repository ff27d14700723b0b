import { Clipboard } from "@jupyterlab/apputils";
import React from "react";

import { SidebarModel } from "../model";
import { Edit, Fix } from "../protocol";
import { Result } from "../result";
import { Button, Prose, Remarks, series } from "./parts";

const SIGN_CLASSES = { "+": "agm-added", "-": "agm-removed", " ": "agm-muted" };

interface Props {
  model: SidebarModel;
  result: Result;
  fix: Fix;
}

export function FixView({ model, result, fix }: Props): React.JSX.Element {
  const body = (
    <>
      {fix.edits.map((edit, index) => (
        <Diff
          key={index}
          edit={edit}
          title={result.titleOfEdit(edit)}
          toCopy={edit.file !== null || Boolean(fix.obstacle)}
        />
      ))}
      <Remarks texts={fix.remarks} />
      {fix.evidence && (
        <details>
          <summary>What was checked</summary>
          <Remarks texts={[fix.evidence]} />
        </details>
      )}
      {!result.outdated && <Actions model={model} result={result} fix={fix} />}
    </>
  );
  return fix.when ? (
    <details className="agm-fix">
      <summary>
        Another fix: <Prose text={fix.when} />
      </summary>
      {body}
    </details>
  ) : (
    <div className="agm-fix">
      <h4 className={fix.verified ? "agm-verified" : "agm-unverified"}>
        {fix.verified ? "Verified fix" : "Possible fix, not verified"}
      </h4>
      {body}
    </div>
  );
}

/** What to do about a fix that was typed in, or that was applied to the text alone. */
export function NotInKernel(props: Props): React.JSX.Element {
  const { model, result, fix } = props;
  return (
    <>
      <p>The fix is in the notebook’s text, but the kernel’s objects may still lack it.</p>
      <Actions {...props}>
        <Button onClick={() => model.fixer.write({ result, fix }, "before")}>Undo</Button>
      </Actions>
    </>
  );
}

function Actions({ model, result, fix, children }: React.PropsWithChildren<Props>): React.JSX.Element {
  const { fixer } = model;
  const files = series(fix.edits.filter(({ file }) => file).map(({ title }) => `\`${title}\``));
  const disabled = fixer.pending !== null;
  if (!fix.obstacle) {
    return (
      <>
        {files && <Remarks texts={[`Apply changes the running kernel, and does not write ${files}.`]} />}
        <div className="agm-buttons">
          <Button
            primary={fix.verified}
            disabled={disabled}
            onClick={() => void fixer.apply({ result, fix })}
          >
            Apply
          </Button>
          {children}
        </div>
      </>
    );
  }
  return (
    <>
      <p className="agm-obstacle agm-warning" role="alert">
        <strong>The running kernel cannot take this fix.</strong> <Prose text={fix.obstacle} />
      </p>
      <div className="agm-buttons">
        <Button primary disabled={!model.canCheck} onClick={() => void model.check(result.checked)}>
          Check again
        </Button>
        {/* A new kernel would load the file as it is, without the fix. */}
        {!files && (
          <Button disabled={disabled} onClick={() => void fixer.offerRunFromTop({ result, fix })}>
            Run from the top…
          </Button>
        )}
        {children}
      </div>
    </>
  );
}

export function Diff({
  edit,
  title,
  toCopy,
}: {
  edit: Edit;
  title: string;
  toCopy: boolean;
}): React.JSX.Element {
  const [copied, setCopied] = React.useState(false);
  const copy = () => {
    Clipboard.copyToSystem(edit.after);
    setCopied(true);
  };
  return (
    <div className="agm-diff">
      <div className="agm-row agm-muted" title={edit.file ?? undefined}>
        {title}
        {toCopy && (
          <button type="button" className="agm-link" onClick={copy} onBlur={() => setCopied(false)}>
            {copied ? "Copied" : `Copy fixed ${edit.file ? "file" : "cell"}`}
          </button>
        )}
      </div>
      {edit.hunks.map((hunk, index) => (
        <pre key={index}>
          {hunk.map(({ sign, text }, number) => (
            <span key={number} className={SIGN_CLASSES[sign]}>
              {sign} {text}
            </span>
          ))}
        </pre>
      ))}
    </div>
  );
}
